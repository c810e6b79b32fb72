"""MindSpore's settings that have no meaning here. They are accepted, and have no effect."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from msops.common.validator import Validator

__all__ = ["COMPATIBLE", "LAX", "STRICT", "JitConfig", "mutable", "set_deterministic"]

T = TypeVar("T")

STRICT, COMPATIBLE, LAX = range(3)  # How much of Python MindSpore's parser takes.

# By module: the functions that tune MindSpore's own runtime or a vendor's library.
TUNERS = {
    "device_context.cpu.op_tuning": ("threads_num",),
    "device_context.gpu.op_precision": ("conv_allow_tf32", "matmul_allow_tf32"),
    "device_context.gpu.op_tuning": ("conv_dgrad_algo", "conv_fprop_algo", "conv_wgrad_algo"),
    "device_context.ascend.op_debug": ("aclinit_config", "debug_option", "execute_timeout"),
    "device_context.ascend.op_precision": (
        "conv_allow_hf32", "matmul_allow_hf32", "op_precision_mode", "precision_mode",
    ),
    "device_context.ascend.op_tuning": (
        "aclnn_cache", "aoe_job_type", "aoe_tune_mode", "op_compile",
    ),
    "runtime": ("dispatch_threads_num", "launch_blocking", "set_memory"),
}  # fmt: skip


def tuner(name: str) -> Callable[..., None]:
    def ignore(*args: Any, **kwargs: Any) -> None:
        """Accepted for MindSpore code. It has no effect."""

    ignore.__name__ = ignore.__qualname__ = name
    return ignore


class JitConfig:
    """Options for MindSpore's compiler, which `Cell.set_jit_config` takes. They have no effect."""

    def __init__(
        self,
        jit_level: str = "",
        exc_mode: str = "auto",
        jit_syntax_level: str = "",
        debug_level: str = "RELEASE",
        infer_boost: str = "off",
        **kwargs: Any,
    ) -> None:
        Validator("JitConfig").check_choice("jit_level", jit_level, ("", "O0", "O1", "O2"))
        self.jit_config_dict = kwargs | {
            "jit_level": jit_level,
            "exc_mode": exc_mode,
            "jit_syntax_level": jit_syntax_level,
            "debug_level": debug_level,
            "infer_boost": infer_boost,
        }


def mutable(input_data: T, dynamic_len: bool = False) -> T:
    """Returns its argument. Tensors in a tuple, a list or a dict are always a graph's inputs, and
    a graph is traced again for each new number or length."""
    Validator("mutable").check_bool("dynamic_len", dynamic_len)
    return input_data


def set_deterministic(deterministic: bool) -> None:
    """Accepted for MindSpore code. Results repeat whatever it says."""
    Validator("set_deterministic").check_bool("deterministic", deterministic)
