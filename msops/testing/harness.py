"""Launches a kernel by hand, on buffers that show what it did to them."""

from __future__ import annotations

import inspect
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from msops.common.spec import UNKNOWN, Array, Arrays
from msops.common.tensor import Tensor, is_tensor_like, to_host
from msops.common.traits import traits_of
from msops.common.tree import leaves
from msops.kernels.backend import Backend
from msops.kernels.kernel_mod import KernelMod
from msops.runtime.mutation import may_overlap
from msops.runtime.prepared import Prepared, carve
from msops.testing.case import Case, HostArray
from msops.testing.compare import require_close, same_bits
from msops.testing.report import Failure

_GUARD = 4096  # Bytes on each side of a buffer that no launch may touch.
_POISONS = (0xFF, 0x3C)  # As floats: NaN, and a small number.
_ABOUT_SHAPES = re.compile(r"broadcast|shape|out of bounds for axis|dimension")


class WrongShape(Failure):
    """The kernel and InferShape disagree."""


class WrongKernelShape(Failure):
    """They disagree, and the expected value sides with InferShape."""


class _Guarded:
    def __init__(self, backend: Backend, size: int, poison: int) -> None:
        self.block = backend.workspace(size + 2 * _GUARD)[: size + 2 * _GUARD]
        self.block.fill(poison)
        self._size, self._poison = size, poison

    def inside(self) -> HostArray:
        return to_host(self.block[_GUARD : _GUARD + self._size])

    def check(self, name: str) -> None:
        before, after = self.block[:_GUARD], self.block[_GUARD + self._size :]
        if (to_host(before) != self._poison).any() or (to_host(after) != self._poison).any():
            raise Failure(f"The kernel writes outside {name}, which has {self._size} bytes.")


class _Launch:
    """One launch into poisoned buffers."""

    def __init__(self, case: Case, prepared: Prepared, kernel: KernelMod, poison: int) -> None:
        backend = prepared.runner
        self.inputs = [backend.adopt(np.array(array, order="C")) for array in case.bound[1]]
        self.guarded = [_Guarded(backend, spec.nbytes, poison) for spec in prepared.buffers]
        pairs = zip(self.guarded, prepared.buffers, strict=True)
        self.buffers = [carve(guarded.block, _GUARD, spec) for guarded, spec in pairs]
        scratch = _Guarded(backend, kernel.workspace_size, poison)
        workspace = scratch.block[_GUARD:-_GUARD] if kernel.workspace_size else None
        offered = [buffer.view() for buffer in self.buffers]
        self.outputs = list(offered)
        try:
            with np.errstate(all="ignore"):
                self.returned: Any = kernel.launch(self.inputs, workspace, self.outputs)
        except (ValueError, IndexError) as error:
            if _ABOUT_SHAPES.search(str(error)) and not str(error).startswith("For '"):
                raise _shape_failure(case, error) from error
            raise
        self.replaced = [
            new for new, old in zip(self.outputs, offered, strict=True) if new is not old
        ]
        scratch.check("its workspace")
        for index, (guarded, view) in enumerate(zip(self.guarded, offered, strict=True)):
            guarded.check(f"output {index}")
            if (view.shape, view.strides) != (
                self.buffers[index].shape,
                self.buffers[index].strides,
            ):
                raise Failure(f"The kernel changes the layout of output {index} as it writes it.")
        for index, (now, before) in enumerate(zip(self.inputs, case.bound[1], strict=True)):
            if not same_bits([to_host(now)], [before]):
                raise Failure(f"The kernel changes input {index}. It may write only `outputs`.")

    def handed_back(self) -> list[Array]:
        """The arrays that the kernel tried to hand over instead of writing the outputs."""
        returned = [a._data if isinstance(a, Tensor) else a for a in leaves(self.returned)]
        return [array for array in (*returned, *self.replaced) if is_tensor_like(array)]


def _shape_failure(case: Case, error: Exception) -> Failure:
    declared = [spec.shape for spec in case.outputs]
    match = re.search(r"from shape \(([\d,]+)\)", str(error))
    computed = tuple(map(int, re.findall(r"\d+", match[1]))) if match else ()
    if case.expected and any(sorted(computed) == sorted(shape) for shape in declared):
        return WrongKernelShape(
            f"The output's layout is not the declared one: the kernel computes shape {computed} "
            f"where InferShape and the expected value agree on {declared[0]}."
        )
    if case.expected:
        return WrongKernelShape(
            f"InferShape and the expected value agree on {declared[0]}, but the kernel computes "
            f"another shape: {error}"
        )
    given = ", ".join(str(spec) for spec in case.inputs)
    return WrongShape(
        f"InferShape gives {', '.join(map(str, declared))} for {given}, but the kernel computes "
        f"another shape: {error}"
    )


def _refuse_handing_back(first: _Launch, second: _Launch) -> None:
    advice = "Write into the buffer that it is given, as in `outputs[0][...] = result`."
    for array in first.handed_back():
        for index, x in enumerate(first.inputs):
            if array is x:
                raise Failure(f"The kernel returns input {index} itself as its output. {advice}")
            if may_overlap(array, x):
                raise Failure(f"The kernel's output shares memory with input {index}. {advice}")
        if any(may_overlap(array, other) for other in second.handed_back()):
            raise Failure(f"The kernel's output shares memory with an earlier result. {advice}")
        raise Failure(f"The kernel returns an array, or puts one in `outputs`. {advice}")


def _refuse_unwritten(launches: Sequence[_Launch], results: Arrays, is_numpy: bool) -> None:
    for index, y in enumerate(results):
        first, second = (
            launch.guarded[index].inside()[: y.nbytes].reshape(y.size, y.itemsize)
            for launch in launches
        )
        untouched = ((first == _POISONS[0]) & (second == _POISONS[1])).all(axis=1)
        # Adding 0 to the poison leaves it too, but then the other values differ as well.
        if untouched.any() and (first == second)[~untouched].all():
            at = list(map(int, np.unravel_index(untouched.argmax(), y.shape)))
            advice = " In NumPy, write `y[...] = result`, not `y = result`." * is_numpy
            raise Failure(
                f"The kernel leaves {untouched.sum()} of the {y.size} values of output {index} "
                f"unwritten, the first at {at}. Outputs arrive uninitialised, with the shape that "
                f"InferShape gives, {y.shape}.{advice if untouched.all() else ''}"
            )


def launch_watched(
    case: Case, prepared: Prepared, kernel: KernelMod, slack: float = 0
) -> list[HostArray]:
    """The kernel's outputs, once two launches have shown that it treats its buffers properly.

    `slack` is the least tolerance between the two, for an operator that is not repeatable.
    """
    if prepared.is_empty:
        return [np.empty(spec.shape, spec.dtype.numpy) for spec in prepared.buffers]
    try:
        inspect.signature(kernel.launch).bind("inputs", "workspace", "outputs")
    except TypeError:
        raise Failure("The kernel's launch must take (self, inputs, workspace, outputs).") from None
    first = _Launch(case, prepared, kernel, _POISONS[0])
    earlier = [guarded.inside().copy() for guarded in first.guarded]
    for buffer in first.guarded:
        buffer.block.fill(_POISONS[1])
    second = _Launch(case, prepared, kernel, _POISONS[1])
    _refuse_handing_back(first, second)
    for guarded, content in zip(first.guarded, earlier, strict=True):
        if (guarded.inside() != _POISONS[1]).any():
            raise Failure("The kernel's output shares memory with an earlier result.")
        guarded.block[_GUARD:-_GUARD] = prepared.runner.adopt(content)

    def results(launch: _Launch) -> list[HostArray]:
        buffers = launch.buffers
        if prepared.is_data_dependent:
            buffers = prepared.trim(buffers, launch.returned)
        return [to_host(buffer).copy() for buffer in buffers]

    outputs = results(first)
    _refuse_unwritten((first, second), outputs, kernel.backend == "reference")
    fault = (
        "Two launches on the same inputs differ. The kernel reads its output or workspace "
        "before writing it (neither starts at zero), or keeps state between launches"
    )
    if not traits_of(case.bound[0].name).repeatable:
        require_close(outputs, results(second), fault, "the second", slack)
    elif not same_bits(outputs, results(second)):
        raise Failure(f"{fault}.")
    for y, spec in zip(outputs, case.outputs, strict=True):
        if y.ndim != spec.ndim or any(
            n not in (m, UNKNOWN) for n, m in zip(spec.shape, y.shape, strict=True)
        ):
            raise WrongShape(f"InferShape gives {spec.shape}, but the kernel returns {y.shape}.")
    return outputs
