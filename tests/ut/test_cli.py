import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import msops
from msops.cli import main


def python(*arguments, cwd, path=()):
    folders = [str(Path(msops.__file__).parents[1]), *map(str, path)]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(folders)}
    return subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=env, capture_output=True, text=True
    )


def check(folder, *options):
    done = python("-m", "msops", "check", folder.name, "--json", *options, cwd=folder.parent)
    results = json.loads(done.stdout)["results"]
    assert done.returncode == any(result["status"] == "failed" for result in results)
    return {(result["check"], result["backend"]): result for result in results}, done.stderr


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))
    return text[: text.index(old)].count("\n") + 1


@pytest.fixture
def plugin(tmp_path):
    assert main(["new", str(tmp_path / "my_op")]) == 0
    return tmp_path / "my_op"


def test_a_new_plugin_passes_as_it_is(plugin):
    results, _ = check(plugin)
    assert {r["status"] for r in results.values() if r["backend"] != "cuda"} == {"passed"}
    shown = python("-m", "msops", "check", ".", "--backend", "cpu", cwd=plugin)
    assert shown.returncode == 0
    assert "MyOp" in shown.stdout
    assert " 0 failed" in shown.stdout
    assert python("-m", "pytest", "-q", "-k", "gradient", cwd=plugin).returncode == 0


def test_a_new_elementwise_plugin_is_short_and_has_every_part(tmp_path):
    plugin = tmp_path / "my_op"
    assert main(["new", str(plugin), "--elementwise"]) == 0
    assert sorted(file.name for file in (plugin / "my_op").iterdir()) == ["__init__.py", "ops.py"]
    code = re.sub(r'(?s)r?""".*?"""', "", (plugin / "my_op/ops.py").read_text())
    assert len([line for line in code.splitlines() if line.strip()]) <= 15
    results, _ = check(plugin)
    assert {r["status"] for r in results.values() if r["backend"] != "cuda"} == {"passed"}
    for name in ("kernel", "every element", "gradient"):
        assert {(name, "reference"), (name, "cpu"), (name, "cuda-sim")} <= set(results)
    assert {("fusion", "cpu"), ("fusion", "cuda-sim")} <= set(results)
    chosen = python("-m", "pytest", "-q", "-k", "gradient or fuses", cwd=plugin)
    assert "2 passed" in chosen.stdout


def test_the_commands_take_a_composite(tmp_path):
    (tmp_path / "norm.py").write_text(
        "import msops as ms\n"
        "ms.register_composite('Norm')(lambda op, x: x / (x * x).sum(-1, True).sqrt())"
    )
    results, _ = check(tmp_path / "norm.py", "--backend", "cpu")
    for name in ("kernel", "gradient", "dynamic shapes", "every dtype"):
        assert results[name, "cpu"]["status"] == "passed"
    assert "ReduceSum" in python("-m", "msops", "explain", "norm.py", cwd=tmp_path).stdout
    timed = python("-m", "msops", "bench", "norm.py", "--elements", "1000", cwd=tmp_path)
    assert re.search(r"^cpu +[\d.]+", timed.stdout, re.MULTILINE), timed.stderr


def test_the_commands_take_a_record_that_has_no_primitive(tmp_path):
    (tmp_path / "cube.py").write_text(
        "import msops as ms\n"
        "ms.register_elementwise('Cube', dtypes=[ms.float32], numpy=lambda x: x * x * x,"
        " expression='x * x * x')"
    )
    results, _ = check(tmp_path / "cube.py", "--backend", "cpu")
    assert results["every element", "cpu"]["status"] == "passed"
    assert results["docstring", ""]["message"] == "it has no Primitive"
    shown = python("-m", "msops", "explain", "cube.py", "2x3", "--source", cwd=tmp_path)
    assert "// Cube" in shown.stdout
    timed = python("-m", "msops", "bench", "cube.py", "--elements", "1000", cwd=tmp_path)
    assert re.search(r"^cpu +[\d.]+", timed.stdout, re.MULTILINE), timed.stderr


def test_only_the_primitive_inference_and_numpy_kernel_are_needed(plugin):
    for name in ("cpu.py", "cuda.py", "grad.py", "samples.py", "kernel.cpp", "kernel.cu"):
        (plugin / "my_op" / name).unlink()
    results, _ = check(plugin)
    assert {result["status"] for result in results.values()} == {"passed", "skipped"}
    assert results["kernel", "cpu"]["message"] == "no cpu kernel is registered"
    assert results["kernel", "reference"]["status"] == "passed"


def test_bugs_that_only_a_large_input_shows(plugin):
    edit(plugin / "my_op/kernel.cpp", "int64_t i = begin;", "int64_t i = 0;\n    end -= begin;")
    edit(plugin / "my_op/kernel.cu", "i += step", "i += step + 1")
    results, _ = check(plugin)
    assert "not when threads share the work" in results["large input", "cpu"]["message"]
    assert "fewer threads than items" in results["large input", "cuda-sim"]["message"]


@pytest.mark.parametrize(
    ("file", "old", "new", "advice"),
    [
        ("ops.py", "    @ms.ops.prim_attr_register\n", "", "needs @prim_attr_register"),
        ("reference.py", "workspace: None, ", "", "(self, inputs, workspace, outputs)"),
        ("reference.py", "y[...] =", "y =", "not `y = result`"),
        ("reference.py", '["alpha"]', '["alfa"]', "reference.py:16"),
        ("grad.py", ", *, needs: tuple[bool, ...]", "", "out, dout, *, needs)"),
    ],
)
def test_a_beginners_mistake_gets_its_remedy(plugin, file, old, new, advice):
    edit(plugin / "my_op" / file, old, new)
    results, _ = check(plugin, "--backend", "reference")
    assert advice in next(r["message"] for r in results.values() if r["status"] == "failed")


def test_edits_are_rebuilt_and_errors_show_the_authors_line(plugin):
    edit(plugin / "my_op/kernel.cpp", "alpha * v * v", "alpha * v")
    line = edit(plugin / "my_op/kernel.cu", "value * value", "value * undefined")
    results, _ = check(plugin)
    assert "cpu kernel computes wrong values" in results["kernel", "cpu"]["message"]
    assert f"kernel.cu:{line}:" in results["kernel", "cuda-sim"]["message"]


def test_a_crash_is_reported_and_printf_stays_out_of_the_json(plugin):
    edit(plugin / "my_op/kernel.cpp", "  return 0;", "  __builtin_trap();")
    edit(
        plugin / "my_op/kernel.cu",
        "    y[i] =",
        '    if (i == 5) printf("at %d\\n", int(i));\n    y[i] =',
    )
    results, printed = check(plugin, "--backend", "cuda-sim", "--backend", "cpu")
    assert results["kernel", "cuda-sim"]["status"] == "passed"
    assert "at 5\n" in printed
    assert "The process died (SIG" in results["kernel", "cpu"]["message"]


def test_a_plugin_that_cannot_be_imported_shows_where(plugin):
    line = edit(plugin / "my_op/infer.py", "import msops as ms", "import missing_module")
    done = python("-m", "msops", "check", ".", cwd=plugin)
    assert done.returncode == 2
    assert f'infer.py", line {line}' in done.stderr


def test_plugins_load_by_entry_point_and_a_broken_one_only_warns(plugin, tmp_path):
    metadata = tmp_path / "site/plugins-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: plugins\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[msops.plugins]\nbroken = nowhere\nmy_op = my_op\n")
    code = "import msops as ms; print(ms.call(ms.OpSpec('MyOp', {'alpha': 2.0}), ms.Tensor([3.0])))"
    done = python("-c", code, cwd=metadata, path=[plugin, metadata.parent])
    assert done.stdout == "[18.]\n"
    assert "plugin 'broken' failed to load: ModuleNotFoundError" in done.stderr
    shown = python("-m", "msops", "info", cwd=metadata, path=[plugin, metadata.parent]).stdout
    assert "my_op (my_op)" in shown
    assert "broken: failed to load" in shown


def test_new_never_overwrites(plugin, capsys):
    (plugin / "README.md").write_text("mine")
    assert main(["new", str(plugin)]) == 2
    assert "already exists" in capsys.readouterr().err
    assert (plugin / "README.md").read_text() == "mine"


@pytest.mark.parametrize("name", ["9lives", "my op", "class", "json", "none"])
def test_new_refuses_names_that_cannot_work(tmp_path, capsys, name):
    assert main(["new", str(tmp_path / name)]) == 2
    assert "'NAME' must be" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_new_keeps_clear_of_built_in_names(tmp_path):
    assert main(["new", str(tmp_path / "bartlett_window")]) == 0
    assert (
        "class MyBartlettWindow("
        in (tmp_path / "bartlett_window/bartlett_window/ops.py").read_text()
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("max_pool2d 2x3x8x8 kernel_size=2", "float32[2, 3, 4, 4] = MaxPool"),
        ("MaxPool ?x3x8x8 kernel_size=3 --grad", "float32[?, 3, 8, 8] = MaxPoolGrad"),
        ("Gather float64[5,2] int32[3] 0", "float64[3, 2] = Gather"),
        ("BartlettWindow 5 periodic=False", "float32[?] = BartlettWindow"),
        ("Pad --source --backend cuda-sim", "__global__"),
        ("msops.nn:Dense 4x3 in_channels=3 out_channels=2 --freeze", "float32[4, 2] = MatMul"),
    ],
)
def test_explain(capsys, arguments, expected):
    assert main(["explain", *arguments.split()]) == 0
    assert expected in capsys.readouterr().out


def test_bench_has_a_row_for_each_real_back_end(capsys):
    assert main(["bench", "max_pool", "--elements", "50000"]) == 0
    rows = {line.split()[0]: line for line in capsys.readouterr().out.splitlines()}
    assert "%" in rows["reference"]
    assert "%" in rows["cpu"]
    assert "cuda-sim" not in rows


def test_bench_makes_a_window_long(capsys):
    assert main(["bench", "BartlettWindow", "--elements", "250000"]) == 0
    assert ": 1.0 MB" in capsys.readouterr().out


def test_an_unknown_target_suggests_a_near_one(capsys):
    assert main(["check", "max_pol"]) == 2
    assert "Did you mean MaxPool" in capsys.readouterr().err


def test_info_gives_the_fix_for_a_missing_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    done = python("-m", "msops", "info", cwd=tmp_path)
    assert done.returncode == 0
    assert "pip install ziglang" in done.stdout


def test_the_last_line_says_if_cuda_went_unchecked_and_strict_fails_that(plugin, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    (plugin / "my_op/kernel.cu").write_text("nonsense")
    for options, status in [((), 0), (("--strict",), 1)]:
        done = python("-m", "msops", "check", ".", *options, cwd=plugin)
        assert done.returncode == status
        assert done.stdout.splitlines()[-1].endswith("The CUDA of MyOp was not checked.")


SCRIPT = """import sys
import cupy as cp

kernel = cp.RawKernel(r'''
#include <cuda_fp16.h>
extern "C" __global__ void fill(float* x) { x[threadIdx.x] = 1; }
''', "fill")


def test_fill(threads=4):
    x = cp.zeros(4, cp.float32)
    kernel((1,), (threads,), (x,))
    assert x.sum() == 4


if __name__ == "__main__":
    print(sys.argv[1:], cp.cuda.runtime.getDeviceCount())
    test_fill(5)
"""


def test_simulate_runs_a_script_or_a_module_as_python_would(tmp_path):
    (tmp_path / "test_it.py").write_text(SCRIPT)
    command = ["-m", "msops", "simulate"]
    done = python(*command, "--devices", "2", "test_it.py", "-m", "--devices", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "['-m', '--devices'] 2\n")
    assert "test_it.py:6: global memory access out of bounds" in done.stderr
    assert "1 passed" in python(*command, "-m", "pytest", "-q", cwd=tmp_path).stdout
    assert main(["simulate"]) == 2
