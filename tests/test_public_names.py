"""The docs teach only public names, and the paths that 0.1.0 taught still lead to them."""

import importlib
import re
from pathlib import Path

import pytest

import msops as ms
import msops.kernels

ROOT = Path(__file__).parents[1]
PUBLIC = {
    "msops", "msops.ops", "msops.nn", "msops.kernels", "msops.testing", "msops.common.dtype",
    "msops.common.initializer", "msops.bridges.aclnn", "msops.bridges.torch",
    "msops.bridges.mindspore", "msops.simulator",
}  # fmt: skip
# MindSpore's own import paths, and modules that are imported whole.
OTHER_PATHS = {"msops.ops.operations", "msops.ops.composite", "msops.bridges.aclnn"}
TEACHERS = [
    ROOT / "README.md",
    *ROOT.glob("docs/*.md"),
    *ROOT.glob("examples/*/*/*.py"),
    *ROOT.glob("examples/*.py"),
    *ROOT.glob("msops/cli/template*/**/*.template"),
]
RELEASED = {
    "msops.common.errors": "BackendError",
    "msops.common.spec": "OpSpec TensorSpec",
    "msops.kernels.cpu.kernel": "CpuKernel",
    "msops.kernels.gpu.backend": "gpu_available",
    "msops.kernels.gpu.errors": "KernelFault LaunchError",
    "msops.kernels.gpu.inspection": "compile_kernel",
    "msops.kernels.gpu.nvrtc": "has_wmma",
    "msops.kernels.gpu.kernel": "CudaKernel Divider FirstError Instantiation bytes_type cuda_type "
    "divider index_type record",
}


@pytest.mark.parametrize("path", RELEASED)
def test_a_released_import_gives_the_public_object(path):
    for name in RELEASED[path].split():
        home = ms if name in ms.__all__ else msops.kernels
        assert name in home.__all__
        assert getattr(importlib.import_module(path), name) is getattr(home, name)


def is_public(path):
    module, _, name = path.rpartition(".")
    if path in PUBLIC | OTHER_PATHS or module in OTHER_PATHS:
        return True
    if module.startswith("msops.bridges."):  # Importing a bridge needs its framework.
        return module in PUBLIC
    if module in PUBLIC:
        return name in importlib.import_module(module).__all__
    return module.count(".") > 0 and is_public(module) and name[0] != "_" and module not in PUBLIC


def named_in(text):
    for module, names in re.findall(r"from (msops[\w.]*) import (\w+(?:, \w+)*)", text):
        yield from (f"{module}.{name}" for name in names.split(", "))
    yield from re.findall(r"[`@](msops(?:\.\w+){2,})", text)


def test_only_public_names_are_taught():
    taught = {(name, file.name) for file in TEACHERS for name in named_in(file.read_text("utf-8"))}
    assert len(taught) > 20
    assert not is_public("msops.kernels.gpu.kernel.record")
    assert sorted(pair for pair in taught if not is_public(pair[0])) == []
