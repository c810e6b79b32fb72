"""Optimizer updates in CUDA: one launch for up to eight weights."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from msops.common.dtype import FLOATS, DType, float32
from msops.common.spec import Array, Arrays, Specs
from msops.infer.optimizer import split_inputs
from msops.kernels.gpu.kernel import CudaKernel, Instantiation
from msops.kernels.gpu.launch import share_blocks
from msops.kernels.kernel_mod import replayable
from msops.kernels.registry import register_default_kernel

_RULES = {"SGDUpdate": "kSgd", "MomentumUpdate": "kMomentum", "AdamUpdate": "kAdam"}
_MOST_WEIGHTS = 8
_THREADS = 256
_BLOCK_ELEMENTS = 16 * _THREADS
_CONSTANTS = {"MOST_WEIGHTS": _MOST_WEIGHTS, "THREADS": _THREADS, "BLOCK_ELEMENTS": _BLOCK_ELEMENTS}


@dataclass(frozen=True)
class Update:
    """Where each weight's blocks are, then the operator's attributes."""

    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    gradient_scale: float
    weight_decay: float
    dampening: float = 0
    beta1: float = 0
    beta2: float = 0
    epsilon: float = 0
    nesterov: bool = False


def _update(rule: str, dtype: DType) -> Instantiation:
    wide = ("LDG.E.128", "STG.E.128") if dtype is float32 else ()
    return Instantiation("update_weights", (rule, dtype), tuned=True, instructions=wide)


def _padded(arrays: Arrays, length: int) -> list[Array | None]:
    return [*arrays, *[None] * (length - len(arrays))]


@register_default_kernel(*_RULES, backend="cuda", dtypes=FLOATS)
class UpdateKernel(CudaKernel):
    file = "optimizer.cu"
    structs = (Update,)
    defines = _CONSTANTS
    most_weights = _MOST_WEIGHTS

    @classmethod
    def instantiations(cls) -> Iterator[Instantiation]:
        return itertools.starmap(_update, itertools.product(_RULES.values(), FLOATS))

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        sizes = [weight.size for weight, *_ in split_inputs(self.op, inputs)[0]]
        sizes += [0] * (_MOST_WEIGHTS - len(sizes))
        starts, blocks = share_blocks(sizes, _BLOCK_ELEMENTS)
        settings = {name: value for name, value in self.op.attrs.items() if name != "weights"}
        self.settings = Update(tuple(sizes), starts, **settings)
        template = _RULES[self.op.name], outputs[0].dtype
        self.update = self.plan("update_weights", *template, grid=blocks, block=_THREADS)

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        groups, scalars = split_inputs(self.op, inputs)
        tensors, each = list[Array | None](), len(outputs) // len(groups)
        for number, group in enumerate(groups):
            tensors += _padded(group, 4) + _padded(outputs[number * each :][:each], 3)
        named = map(scalars.get, ("lr", "momentum", "step"))
        self.update(self.settings, *named, *_padded(tensors, 7 * _MOST_WEIGHTS))
