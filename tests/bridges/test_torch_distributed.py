import pytest

torch = pytest.importorskip("torch")

from examples import ddp  # noqa: E402
from tests.bridges.torchrun import torchrun  # noqa: E402


def test_two_processes_match_one(tmp_path, monkeypatch):
    printed = torchrun("examples.ddp", "--steps=3", f"--save={tmp_path / 'weights.pt'}")
    assert "process 0 of 2" in printed
    weights = torch.load(tmp_path / "weights.pt")
    torch.testing.assert_close(weights, ddp.train(3).state_dict())

    monkeypatch.setattr(ddp, "convolve", torch.nn.functional.conv2d)
    monkeypatch.setattr(ddp, "pool", torch.nn.MaxPool2d(2))
    torch.testing.assert_close(weights, ddp.train(3).state_dict())
