"""Runs the C++ kernels' property tests under a sanitizer, or compiled for another target.

    python -m tests.native asan tsan
    python -m tests.native avx2 portable wide -- -k convolution

Arguments after `--` go to pytest. This module is also the pytest plugin of those runs.
"""

import argparse
import ctypes
import os
import shutil
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np

from msops.kernels import memory
from msops.kernels.cpu import toolchain

ROOT = Path(__file__).parents[1]
SUITES = (
    "tests/st/test_pooling_properties.py",
    "tests/st/test_convolution_properties.py",
    "tests/st/test_native_movement.py",
    "tests/st/test_native_reductions.py",
    "tests/ut/test_replay.py",
    "tests/ut/cpu/test_glue.py",
    "tests/ut/cpu/test_pooling*.py",
    "tests/ut/cpu/test_convolution*.py",
)
SANITIZERS = {"asan": "address,undefined", "tsan": "thread"}

# What each sanitizer must say about the planted bugs before its silence is believed.
PLANTED = {
    "asan": {"overrun": "heap-buffer-overflow", "overflow": "signed integer overflow"},
    "tsan": {"race": "data race"},
}


def pytest_collection_modifyitems(items):
    def backend_of(item):
        return item.callspec.params.get("backend", "cpu") if hasattr(item, "callspec") else "cpu"

    items[:] = [item for item in items if backend_of(item) == "cpu"]


def pytest_configure():
    if "ASAN_OPTIONS" in os.environ:
        memory.aligned_bytes = exact_bytes


def exact_bytes(size):
    """The pool rounds sizes up and keeps its blocks, which would hide overruns and stale uses."""
    libc, address = ctypes.CDLL(None), ctypes.c_void_p()
    if libc.posix_memalign(ctypes.byref(address), *map(ctypes.c_size_t, (64, max(size, 1)))):
        raise MemoryError(size)
    block = (ctypes.c_uint8 * size).from_address(address.value)
    weakref.finalize(block, libc.free, address).atexit = False
    array = np.frombuffer(block, np.uint8)
    array[:] = 0xFF  # NaN in every float type.
    return array


def sanitizer_environment(name):
    compiler = toolchain.get_toolchain().command
    library = toolchain.run_compiler([*compiler, f"-print-file-name=lib{name}.so"], "start").strip()
    if not os.path.isabs(library) or toolchain.get_toolchain().is_clang:
        sys.exit(f"error: '{name}' needs g++ with lib{name}. Point CXX at one.")
    return {
        "LD_PRELOAD": library,
        "MSOPS_CXXFLAGS": f"-fsanitize={SANITIZERS[name]} -fno-sanitize-recover=all -O1 -g1",
        "MSOPS_NUM_THREADS": "3",
        "OPENBLAS_NUM_THREADS": "1",  # Its threads synchronise in ways that TSan cannot see.
        f"{name.upper()}_OPTIONS": "detect_leaks=0" if name == "asan" else "halt_on_error=1",
    }


def run(name, pytest_arguments):
    suites = [str(path) for pattern in SUITES for path in ROOT.glob(pattern)]
    python = [sys.executable]
    if name in SANITIZERS:
        environment = os.environ | sanitizer_environment(name)
    elif name in ("avx2", "avx512") and not toolchain.get_toolchain().has(name):
        print(f"Skipped: this processor lacks {name}.")
        return True
    else:
        environment = os.environ | {"MSOPS_CPU_TARGET": name}
        if name == "wide" and shutil.which("clang++"):  # GCC takes minutes to split the vectors.
            environment.setdefault("CXX", "clang++")
    if name == "tsan":
        suites.append("tests/ut/cpu/test_pool.py")
        pytest_arguments = [
            "-k",
            "not fork and not flushes",
            *pytest_arguments,
        ]  # TSan has no fork.
        if shutil.which("setarch"):  # Older TSans cannot start with much address randomisation.
            unrandomised = ["setarch", os.uname().machine, "-R"]
            if subprocess.run([*unrandomised, "true"], capture_output=True).returncode == 0:
                preload = f"LD_PRELOAD={environment.pop('LD_PRELOAD')}"
                python = [*unrandomised, "env", preload, *python]

    for bug, report in PLANTED.get(name, {}).items():
        code = f"from tests.ut.cpu.probe import commit; commit({bug!r})"
        done = subprocess.run(
            [*python, "-c", code], cwd=ROOT, env=environment, capture_output=True, text=True
        )
        if report not in done.stderr:
            print(f"The sanitizer missed a planted {bug}:\n{done.stderr}")
            return False
    # A sanitizer ends the process at once, so its report must not be captured.
    options = ["-q", "-p", "tests.native", "--capture=sys", *pytest_arguments]
    command = [*python, "-m", "pytest", *options, *suites]
    return subprocess.run(command, cwd=ROOT, env=environment).returncode == 0


def main(argv):
    split = argv.index("--") if "--" in argv else len(argv)
    parser = argparse.ArgumentParser(
        "python -m tests.native",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("builds", nargs="+", choices=[*SANITIZERS, *toolchain.TARGETS])
    failed = []
    for name in parser.parse_args(argv[:split]).builds:
        print(f"== {name}", flush=True)
        if not run(name, argv[split + 1 :]):
            failed.append(name)
    return f"Failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
