"""The GPU benchmark's logic, with the simulator for a device and a clock that counts events."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import msops as ms
from benchmarks import gpu as benchmark
from benchmarks.cpu.cases import Layer
from benchmarks.cuda import __main__ as command
from benchmarks.cuda import networks, training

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


TINY_RESNET = training.Workload(widths=(4, 8), batch=4, side=16, classes=3, steps=1)


@pytest.fixture
def one_command(pretend, monkeypatch, tmp_path):
    """Runs it, with a file of its own for the GPU tests, and returns the page that it writes."""
    monkeypatch.setattr(command, "load_layers", lambda _: LAYERS)
    monkeypatch.setattr(command, "SCALE", 1)
    monkeypatch.setattr(command, "DTYPES", ["float32"])
    monkeypatch.setattr(command.os, "cpu_count", lambda: 1)
    monkeypatch.setattr(training, "Workload", lambda: TINY_RESNET)
    monkeypatch.setattr(command, "TESTS", [str(tests := tmp_path / "test_pretend.py")])

    def run(*bodies, minutes=9):
        cases = (f"@pytest.mark.gpu\ndef test_{i}(): {body}\n" for i, body in enumerate(bodies))
        tests.write_text("import pytest, time\n" + "".join(cases))
        command.main(["--page", str(tmp_path / "page.md"), "--minutes", str(minutes)])
        return (tmp_path / "page.md").read_text()

    return run


def test_one_command_tests_then_times_then_writes_the_table(one_command):
    page = one_command("assert 1")
    assert "Tests: 1 passed" in page and "left out" not in page.partition("<!-- times -->")[2]
    assert "| Convolution, float32, with backward | 1.00 (1.00) |  |" in page
    assert "| msops, with CUDA graphs |" in page and "## Pooling" in page


def test_a_failed_test_leaves_the_page_alone(one_command, tmp_path):
    with pytest.raises(SystemExit, match="tests failed"):
        one_command("assert 1", "assert 0")
    assert not (tmp_path / "page.md").exists()


@pytest.mark.slow
def test_it_says_what_it_had_no_time_for(one_command):
    page = one_command("assert 1", "time.sleep(100)", minutes=0.4)
    assert "when their time ran out" in page and "8 of the layers' rows were left out" in page


def test_steps_that_differ_from_pytorchs_are_not_timed(pretend, monkeypatch):
    real = ms.nn.Momentum
    monkeypatch.setattr(ms.nn, "Momentum", lambda weights, rate, *rest: real(weights, 9.0, *rest))
    with pytest.raises(SystemExit, match="The losses of msops are"):
        training.race(pretend, TINY_RESNET)


def test_the_network_is_resnet_18():
    net = networks.resnet(networks.Ours, networks.RESNET_18, 1000)
    assert sum(weight.size for weight in net.trainable_params()) == 11_689_512


def test_the_command_needs_nothing_that_a_bare_gpu_machine_lacks():
    code = (
        "import os, sys\n"
        "os.environ['PYTEST_DISABLE_PLUGIN_AUTOLOAD'] = '1'\n"
        "sys.modules.update(dict.fromkeys(['platformdirs', 'pycparser', 'ziglang']))\n"
        "import msops as ms, benchmarks.cuda.__main__ as command, pytest\n"
        "with ms.use_backend('cuda-sim'): ms.ops.relu(ms.Tensor([1.0]))\n"
        "sys.exit(pytest.main(['--co', '--assert=plain', '-m', 'gpu', *command.TESTS]))"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=command.ROOT)
