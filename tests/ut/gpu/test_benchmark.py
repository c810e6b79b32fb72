"""The GPU benchmark's logic, with the simulator for a device and a clock that counts events."""

import json
from dataclasses import replace

import numpy as np
import pytest

import msops as ms
from benchmarks import gpu as benchmark
from benchmarks.cpu.cases import Layer

pytest.importorskip("torch")

LAYERS = [
    Layer("pool", "max_pool2d", [2, 3, 6, 7], {"kernel_size": 3, "stride": 2, "padding": 1}),
    Layer("conv", "conv2d", [2, 3, 6, 7], {"padding": [1, 0]}, [4, 3, 3, 2]),
]


class PretendGpu(benchmark.Gpu):
    """Every round takes 8 ms, and Python keeps ahead only behind 16 copies of the ballast."""

    torch_device, arrays, cache_bytes, name = "cpu", np, 64, "Pretend"

    def __init__(self):
        self.copies = self.rounds = 0
        self.bandwidths = {}

    def _copy_ballast(self):
        self.copies += 1

    def event(self):
        self.copies = 0
        return self

    def record(self):
        self.done = self.copies < 16

    def synchronize(self):
        self.rounds += 1

    def elapsed_ms(self, start, end):
        return 1000 if start.done else 8


@pytest.fixture
def pretend(monkeypatch):
    monkeypatch.setattr(benchmark, "Gpu", PretendGpu)
    monkeypatch.setattr(benchmark, "why_not", lambda: None)
    monkeypatch.setattr(benchmark, "load_layers", lambda _: LAYERS)
    with ms.use_backend("cuda-sim"):
        yield PretendGpu()


def test_every_layout_and_pass_is_checked_and_reported(pretend, tmp_path, capsys):
    benchmark.main(["--json", str(tmp_path / "rows.json")])
    rows = json.loads((tmp_path / "rows.json").read_text())
    assert len({(row["name"], row["layout"], row["phase"]) for row in rows}) == 8
    # x and y are 252 + 72 floats, and the large copy moves 1,280 bytes in the same time.
    assert rows[0]["share"] == pytest.approx(324 * 4 / 1280)
    printed = capsys.readouterr().out
    assert "| pool | first | forward | 2000.0 | 2000.0 | 1.00 | 101% |" in printed
    assert "convolution, train: 1.00 (1.00) times PyTorch's speed" in printed


def test_rounds_in_which_the_device_waited_are_thrown_away(pretend):
    assert pretend.time([list, list]).device == 0.004
    assert pretend.rounds == 2 + 3


def test_a_call_that_synchronizes_is_refused(pretend):
    with pytest.raises(RuntimeError, match="waits for the device"):
        pretend.time([pretend.event])


@pytest.mark.parametrize("spoil", [lambda dx: dx * 1.01, lambda dx: dx * np.nan, lambda dx: dx[:1]])
def test_a_wrong_gradient_stops_the_benchmark(pretend, spoil):
    layer = replace(LAYERS[0], phase="train")
    (ours,) = benchmark.msops_calls(pretend, layer, "float32", 1)
    (peer,) = benchmark.torch_calls(pretend, layer, "float32", 1)
    y, dx = peer()
    with pytest.raises(SystemExit, match="dx differs"):
        benchmark.check_equal(layer, "float32", ours, lambda: [y, spoil(dx)])


def test_without_a_gpu_it_says_why(monkeypatch, capsys):
    monkeypatch.setattr(benchmark, "why_no_gpu", lambda: "CuPy finds none")
    benchmark.main([])
    assert capsys.readouterr().out == "Skipped the GPU benchmark: CuPy finds none.\n"


@pytest.mark.parametrize("arguments", [["--only", "("], ["--only", "nothing"], ["--scale", "0"]])
def test_bad_options_are_refused(arguments):
    with pytest.raises(SystemExit, match="2"):
        benchmark.main(arguments)
