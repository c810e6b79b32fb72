"""Process-wide settings: the execution mode and the device."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from msops.common.errors import UnsupportedError
from msops.common.validator import Validator

__all__ = ["GRAPH_MODE", "PYNATIVE_MODE", "get_context", "set_context", "set_device"]

GRAPH_MODE = 0
PYNATIVE_MODE = 1

# MindSpore options that tune its own compiler or diagnostics and cannot change a result.
_WITHOUT_EFFECT = frozenset({
    "ascend_config", "check_bprop", "compile_cache_path", "debug_level", "deterministic",
    "enable_compile_cache", "enable_graph_kernel", "gpu_config", "graph_kernel_flags",
    "inter_op_parallel_num", "jit_config", "jit_level", "jit_syntax_level", "max_call_depth",
    "max_device_memory", "mempool_block_size", "pynative_synchronize", "runtime_num_threads",
    "save_graphs", "save_graphs_path",
})  # fmt: skip


@dataclass(slots=True)
class _Settings:
    mode: int = PYNATIVE_MODE
    device_target: str = "CPU"
    device_id: int | None = None  # None follows CuPy's current device.
    cuda_graphs: bool = False


settings = _Settings()
_recorded: dict[str, Any] = {}


def set_context(**kwargs: Any) -> None:
    """Sets `mode` (GRAPH_MODE or PYNATIVE_MODE), `device_target` ("CPU" or "GPU") or `device_id`.

    With `cuda_graphs=True`, replays on a GPU launch their kernels as CUDA graphs.

    The settings hold for every thread. If one of them is refused, none changes.

    Examples:
        >>> import msops as ms
        >>> ms.set_context(mode=ms.PYNATIVE_MODE, device_target="CPU")
        >>> ms.get_context("device_target")
        'CPU'
    """
    check = Validator("set_context")
    mode = check.check_int("mode", kwargs.pop("mode", settings.mode), GRAPH_MODE, PYNATIVE_MODE)
    target = kwargs.pop("device_target", settings.device_target)
    if target == "Ascend":
        raise UnsupportedError("device_target='Ascend' in 'set_context'")
    target = check.check_choice("device_target", target, ("CPU", "GPU"))
    device_id = kwargs.pop("device_id", settings.device_id)
    if device_id is not None:
        device_id = check.check_int("device_id", device_id, 0)
    graphs = check.check_bool("cuda_graphs", kwargs.pop("cuda_graphs", settings.cuda_graphs))
    for name in kwargs.keys() - _WITHOUT_EFFECT:
        raise UnsupportedError(f"the option '{name}' of 'set_context'")
    if target == "GPU":
        for require in gpu_requirements:
            require()
    settings.mode, settings.device_target, settings.device_id = mode, target, device_id
    settings.cuda_graphs = graphs
    _recorded.update(kwargs)


# Filled by the kernels, which know whether there is a GPU.
gpu_requirements: list[Any] = []


def get_context(attr_key: str) -> Any:
    """Reads a setting made by `set_context`."""
    if attr_key == "device_id":
        return settings.device_id or 0
    if attr_key in ("mode", "device_target", "cuda_graphs"):
        return getattr(settings, attr_key)
    if attr_key in _WITHOUT_EFFECT:
        return _recorded.get(attr_key)
    raise UnsupportedError(f"the option {attr_key!r} of 'get_context'")


def set_device(device_target: str, device_id: int | None = None) -> None:
    """Chooses "CPU" or "GPU", and which GPU."""
    set_context(device_target=device_target, device_id=device_id)
