"""A pytest plugin under which a skip fails, unless this file lists it.

A test that did not run has shown nothing. Only what a machine cannot be given is a reason: a
missing compiler, or a missing package of the `dev` extra, is not.
"""

import re
import sys
from fnmatch import fnmatch

import pytest

# The tests, and a pattern for the reason.
EXPECTED = [
    # The processor and the system.
    ("tests/ut/cpu/*", r"this processor lacks \w+"),
    ("tests/ut/*", r"needs two cores"),
    ("tests/ut/cpu/test_pool.py*", r"only Linux binds threads to cores"),
    ("tests/ut/cpu/test_huge.py*", r"this system does not overcommit memory"),
    ("tests/ut/cpu/test_math.py*", r"needs a long double that is wider than double"),
    # Compilers and Pythons beyond the one of each that the suite needs.
    ("tests/ut/cpu/test_vec.py*", r"\S+ is not installed|needs \S+ on x86-64"),
    ("tests/ut/cpu/test_math.py*", r"needs \S+ on x86-64"),
    ("tests/test_install.py*", r"Python \S+ is not installed"),
    # Pretrained weights are a download.
    ("tests/ut/test_examples.py*", r"(?s).* cannot be downloaded .*"),
]
# For tests marked `gpu`.
NO_SUITABLE_GPU = r"(?s).*(no GPU|needs a GPU|20 GiB of device memory|the limit is an H100's).*"
# NVIDIA publishes neither NVRTC nor CuPy for macOS.
NOT_ON_MACOS = r"(?s).*(NVRTC|cupy).*"


def is_expected(node, reason, config, is_for_gpu=False):
    patterns = [pattern for tests, pattern in EXPECTED if fnmatch(node, tests)]
    patterns += [NO_SUITABLE_GPU] * is_for_gpu + [NOT_ON_MACOS] * (sys.platform == "darwin")
    if config.option.markexpr == "mindspore" and not fnmatch(node, "tests/mindspore/*"):
        patterns.append(r"could not import '(?!mindspore').*")  # That environment has no more.
    return any(re.fullmatch(pattern, reason) for pattern in patterns)


def _fail_if_unexpected(report, config, is_for_gpu=False):
    if report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not is_expected(report.nodeid, reason, config, is_for_gpu):
            report.outcome = "failed"
            report.longrepr = f"Skipped for a reason that tests/skips.py does not list: {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _fail_if_unexpected((yield), item.config, bool(item.get_closest_marker("gpu")))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _fail_if_unexpected((yield), collector.config)
