"""Finding the compiler, its failures, and the base class that plugin authors use."""

import ctypes
import importlib.machinery
import os
import shlex
import signal
import sys
import time

import numpy as np
import pytest

from msops.common.dtype import float32
from msops.common.errors import BackendError, CompileError
from msops.common.spec import OpSpec, TensorSpec
from msops.kernels.cpu import cores, toolchain
from msops.kernels.cpu.kernel import CpuKernel
from tests.ut.cpu.probe import finish, run, start, visit

SOURCE = """#include <msops/kernel.h>
#include "offset.h"
struct Params { int64_t size; double factor; const int64_t* order; };
MSOPS_KERNEL(scale, const Params& p, const msops::Buffers& buffers) {
  for (int64_t i = 0; i < p.size; ++i) {
    buffers.output<DTYPE>(0)[i] = buffers.input<DTYPE>(0)[p.order[i]] * p.factor + OFFSET;
  }
  return 0;
}
"""


def author(folder, source=SOURCE):
    """A kernel in a folder of its author's, and a function that resizes and launches it."""
    folder.mkdir(exist_ok=True)
    (folder / "scale.cpp").write_text(source)
    (folder / "offset.h").write_text("#define OFFSET 0\n")

    class Scale(CpuKernel):
        file = folder / "scale.cpp"

    kernel, specs = Scale(OpSpec("Scale")), [TensorSpec((3,), float32)]
    kernel.init(specs, specs)

    def launch(params=None, entry="scale"):
        kernel.bind(entry, (3, 2.0, np.array([2, 1, 0])) if params is None else params)
        y = np.empty(3, np.float32)
        kernel.launch([np.float32([1, 2, 3])], None, [y])
        return y.tolist()

    return kernel, launch


def test_an_edited_header_is_rebuilt_and_a_moved_source_is_not(tmp_path):
    kernel, launch = author(tmp_path / "my op")
    assert launch() == [6, 4, 2]
    assert kernel.variant == "scale"
    assert SOURCE in kernel.source and "#define DTYPE float" in kernel.source
    moved, _ = author(tmp_path / "moved")
    build = toolchain.get_toolchain().build
    assert build(kernel.file, kernel.defines) == build(moved.file, moved.defines)
    (tmp_path / "my op" / "offset.h").write_text("#define OFFSET 10\n")
    assert launch() == [16, 14, 12]


def test_parameters_may_be_a_ctypes_structure(tmp_path):
    class Params(ctypes.Structure):
        _fields_ = (
            ("size", ctypes.c_int64),
            ("factor", ctypes.c_double),
            ("order", ctypes.c_void_p),
        )

    order = np.array([0, 0, 1])
    assert author(tmp_path)[1](Params(3, -1, order.ctypes.data)) == [-1, -1, -2]


def test_an_authors_slips_are_named(tmp_path):
    kernel, launch = author(tmp_path)
    with pytest.raises(RuntimeError, match="must call bind"):
        kernel.launch([], None, [])
    with pytest.raises(TypeError, match="takes 24 bytes of parameters, but got 16"):
        launch((3, 2.0))
    with pytest.raises(TypeError, match="but got str"):
        launch((3, "2", None))
    with pytest.raises(CompileError, match=r"does not define MSOPS_KERNEL\(scales,"):
        launch(entry="scales")
    launch()
    with pytest.raises(TypeError, match="only NumPy arrays"):
        kernel.launch([[1.0, 2.0, 3.0]], None, [np.empty(3, np.float32)])
    kernel.file.unlink()
    with pytest.raises(CompileError, match=r"cannot read .*scale\.cpp"):
        launch()


def test_a_compile_error_shows_the_authors_file_and_line(tmp_path):
    _, launch = author(tmp_path / "my op", SOURCE.replace("p.factor", "p.fcator"))
    with pytest.raises(CompileError, match=r"my op/scale\.cpp:6:.*fcator"):
        launch()


def test_a_status_becomes_an_exception():
    with pytest.raises(RuntimeError, match=r"For 'Probe', the C\+\+ kernel failed with status 7"):
        visit(1, status=7)


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o700)
    return path


def test_cxx_may_hold_spaces_or_arguments(tmp_path, monkeypatch):
    compiler = str(script(tmp_path / "my c++", "exit 1"))
    monkeypatch.setenv("CXX", compiler)
    assert toolchain.find_compiler() == (compiler,)
    monkeypatch.setenv("CXX", shlex.join([compiler, "-g"]))
    assert toolchain.find_compiler() == (compiler, "-g")


def test_without_a_system_compiler_ziglang_is_used_or_named(tmp_path, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(BackendError, match="pip install ziglang"):
        toolchain.find_compiler()
    found = importlib.machinery.ModuleSpec("ziglang", None)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: found)
    assert toolchain.find_compiler() == (sys.executable, "-m", "ziglang", "c++")


def test_no_compiler_means_one_warning_and_the_reference_kernels(tmp_path):
    output = run(
        """
        for size in (2, 4):
            print(ms.ops.max_pool2d(np.ones((1, 1, 4, 4), np.float32), size).shape)
        try:
            ms.use_backend("cpu").__enter__()
        except ms.BackendError:
            print("refused")
        """,
        CXX=tmp_path / "missing",
    )
    assert output.count("MsopsWarning") == 1
    assert output.endswith("(1, 1, 2, 2)\n(1, 1, 1, 1)\nrefused\n")


def test_a_compiler_that_fails_is_an_error_with_its_output(tmp_path):
    broken = script(tmp_path / "c++", "echo out of cheese >&2; exit 3")
    output = run("ms.ops.relu(np.ones(3, np.float32))", status=1, CXX=broken)
    assert "CompileError" in output and "out of cheese" in output and "status 3" in output


BROKEN = {
    "fails": "echo no developer tools >&2; exit 1",
    "does nothing": "exit 0",
    "cannot link": 'case "$*" in *-dM*) exec {real} "$@";; esac; echo no linker >&2; exit 1',
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_compiler_that_cannot_compile_gives_way(tmp_path, monkeypatch, fault):
    real = shlex.join(toolchain.get_toolchain().command)
    script(tmp_path / "c++", BROKEN[fault].format(real=real))
    (tmp_path / "g++").write_bytes(b"\x7fELF of another machine")
    (tmp_path / "g++").chmod(0o700)
    working = script(tmp_path / "clang++", f'exec {real} "$@"')
    monkeypatch.setenv("CXX", "")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert toolchain.get_toolchain.__wrapped__().command == (str(working),)


def test_when_none_can_compile_one_warning_says_why(tmp_path):
    for name in ("c++", "g++", "clang++"):
        script(tmp_path / name, BROKEN["fails"])
    output = run(
        """
        import sys
        sys.modules["ziglang"] = None
        for size in (2, 4):
            print(ms.ops.max_pool2d(np.ones((1, 1, 4, 4), np.float32), size).shape)
        """,
        CXX=None,
        PATH=tmp_path,
    )
    assert output.count("MsopsWarning") == 1 and output.count("no developer tools") == 3
    assert output.endswith("(1, 1, 2, 2)\n(1, 1, 1, 1)\n")


def test_a_known_compiler_is_started_once_and_bad_flags_are_an_error(tmp_path, monkeypatch):
    real, log = shlex.join(toolchain.get_toolchain().command), tmp_path / "log"
    script(tmp_path / "c++", f"echo >> '{log}'; exec {real} \"$@\"")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    for name in ("CXX", "MSOPS_CXXFLAGS", "MSOPS_CPU_TARGET"):
        monkeypatch.delenv(name, raising=False)
    toolchain.get_toolchain.__wrapped__()
    log.unlink()
    toolchain.get_toolchain.__wrapped__()
    assert log.read_text() == "\n"
    monkeypatch.setenv("MSOPS_CXXFLAGS", "--no-such-flag")
    with pytest.raises(CompileError, match="no-such-flag"):
        toolchain.get_toolchain.__wrapped__()


@pytest.mark.parametrize(
    ("openmp", "own", "threads"),
    [("1", "", 1), ("7", "", 7), (" 7, 2", "", 7), ("7", "5", 5), ("9999", "", cores.MOST_THREADS)],
)
def test_omp_num_threads_stands_in_for_msops_num_threads(monkeypatch, openmp, own, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    monkeypatch.setenv("MSOPS_NUM_THREADS", own)
    assert cores.thread_count.__wrapped__() == threads


@pytest.mark.parametrize("junk", ["", "0", "-3", "auto", "1.5", ",2"])
def test_a_bad_omp_num_threads_is_passed_over(monkeypatch, junk):
    monkeypatch.setattr(cores, "allowed_cores", lambda: range(6))
    monkeypatch.setattr(cores, "cpu_quota", lambda: 8)
    monkeypatch.delenv("MSOPS_NUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", junk)
    assert cores.thread_count.__wrapped__() == 6


def test_ctrl_c_during_a_compile_ends_the_compiler(tmp_path):
    real, started = shlex.join(toolchain.get_toolchain().command), tmp_path / "pid"
    stalling = script(
        tmp_path / "c++",
        f'case "$*" in *-dM*) exec {real} "$@";; esac\n'
        f"echo $$ > '{started}.new'; mv '{started}.new' '{started}'; exec sleep 200",
    )
    code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); visit(1)"
    process = start(code, CXX=stalling, MSOPS_CACHE_DIR=tmp_path / "cache")
    while not started.exists() and process.poll() is None:
        time.sleep(0.02)
    time.sleep(0.2)
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in finish(process, -signal.SIGINT)
    with pytest.raises(ProcessLookupError):
        os.kill(int(started.read_text()), 0)
    assert [path.suffix for path in (tmp_path / "cache").iterdir()] == [".sha256"]


def test_a_target_that_cannot_run_is_refused(monkeypatch):
    monkeypatch.setenv("MSOPS_CPU_TARGET", "sse9")
    with pytest.raises(ValueError, match=r"'MSOPS_CPU_TARGET' must be .*avx2"):
        toolchain.get_toolchain.__wrapped__()
    monkeypatch.setenv("MSOPS_CPU_TARGET", "avx512")
    monkeypatch.setattr(toolchain.Toolchain, "has", lambda self, target: False)
    with pytest.raises(BackendError, match="lacks those instructions"):
        toolchain.get_toolchain.__wrapped__()


def test_the_key_covers_the_processor_and_the_flags(tmp_path):
    kernel, _ = author(tmp_path)
    own = toolchain.get_toolchain()
    other_cpu = toolchain.Toolchain(own.command, own.target, own.flags, {**own.macros, "NEW": "1"})
    other_flags = toolchain.Toolchain(own.command, own.target, (*own.flags, "-g"), own.macros)
    paths = {each.build(kernel.file, kernel.defines) for each in (own, other_cpu, other_flags)}
    assert len(paths) == 3
