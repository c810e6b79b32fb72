import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from examples import ddp  # noqa: E402


def test_two_processes_match_one(tmp_path, monkeypatch):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [
        *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"),
        *("--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"),
        *("-m", "examples.ddp", "--steps=3", f"--save={tmp_path / 'weights.pt'}"),
    ]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    done = subprocess.run(
        command,
        cwd=Path(ddp.__file__).parents[1],
        env=os.environ | loopback,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    assert "process 0 of 2" in done.stdout
    weights = torch.load(tmp_path / "weights.pt")
    torch.testing.assert_close(weights, ddp.train(3).state_dict())

    monkeypatch.setattr(ddp, "convolve", torch.nn.functional.conv2d)
    monkeypatch.setattr(ddp, "pool", torch.nn.MaxPool2d(2))
    torch.testing.assert_close(weights, ddp.train(3).state_dict())
