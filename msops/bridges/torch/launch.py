"""Runs a TorchProgram on PyTorch tensors, as the operator `msops::launch`, with its derivatives."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from msops.bridges.torch.allocator import TorchAllocator
from msops.bridges.torch.program import (
    TorchProgram,
    channels_last_form,
    last_order,
    parse,
    program_for,
)
from msops.bridges.torch.threads import TorchThreads
from msops.common.dtype import ALL_DTYPES, DType, as_dtype, bfloat16, describe
from msops.common.spec import UNKNOWN, Array, OpSpec, Specs, TensorSpec
from msops.common.tensor import to_host
from msops.common.traits import traits_of
from msops.common.validator import Validator
from msops.infer.convolution import CONV_FILTER_GRAD, CONV_INPUT_GRAD
from msops.infer.pooling import AVG_POOL_GRAD, MAX_POOL_GRAD, MAX_POOL_GRAD_GRAD
from msops.infer.registry import infer, shape_rules, type_rules
from msops.kernels.backend import get_backend

Tensors = Sequence[torch.Tensor]

TORCH_DTYPES: dict[DType, torch.dtype] = {dtype: getattr(torch, dtype.name) for dtype in ALL_DTYPES}
_MSOPS_DTYPES = {theirs: ours for ours, theirs in TORCH_DTYPES.items()}
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
# Version 0.1 gave these contiguous results from any layout, and programs call `view` on them.
_GIVE_CONTIGUOUS = frozenset({
    "Argmax", "BiasAdd", "Concat", "LogSoftmax", "MaxPoolWithArgmax", "Pad", "ReduceMax",
    "ReduceMean", "ReduceMin", "ReduceSum", "Softmax", *CONV_INPUT_GRAD, *CONV_FILTER_GRAD,
    *MAX_POOL_GRAD, *MAX_POOL_GRAD_GRAD, *AVG_POOL_GRAD,
})  # fmt: skip

library: Any = torch.library.Library("msops", "FRAGMENT")  # type: ignore[no-untyped-call]


def dtype_of(label: str, x: torch.Tensor) -> DType:
    if x.dtype not in _MSOPS_DTYPES:
        Validator(label).fail("input", f"among {describe(ALL_DTYPES)}", x.dtype, TypeError)
    return _MSOPS_DTYPES[x.dtype]


def to_array(x: torch.Tensor) -> Array:
    """A host tensor's own memory, with its strides."""
    if x.dtype is torch.bfloat16:
        return x.detach().resolve_neg().view(torch.int16).numpy().view(bfloat16.numpy)
    return x.numpy(force=True)


def from_array(array: Array) -> torch.Tensor:
    array = to_host(array)
    if array.dtype == bfloat16.numpy:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def run(program: TorchProgram, operands: Tensors) -> list[torch.Tensor]:
    """The program's results, from tensors that hold data."""
    if all(x.is_cpu for x in operands):
        with TorchThreads():
            return [from_array(y) for y in program.run([to_array(x) for x in operands])]
    # As in PyTorch, a host scalar may meet tensors on a GPU.
    devices = {x.device for x in operands if x.ndim or not x.is_cpu}
    device = devices.pop()
    if devices or device.type != "cuda":
        given = ", ".join(str(x.device) for x in operands)
        Validator(program.op.label).fail("inputs", "all on the CPU or on one CUDA device", given)
    return run_on_gpu(program, operands, device)


def run_on_gpu(
    program: TorchProgram, operands: Tensors, device: torch.device
) -> list[torch.Tensor]:
    """Both libraries work on PyTorch's current stream here, so DLPack has nothing to wait for."""
    backend: Any = get_backend("cuda")
    allocator = TorchAllocator(backend.cupy, device)
    with (
        torch.cuda.device(device),
        backend.scope(device.index, torch.cuda.current_stream().cuda_stream),
        backend.cupy.cuda.using_allocator(allocator),
    ):
        arrays = [
            backend.adopt(to_array(x))
            if x.is_cpu
            else backend.cupy.from_dlpack(x.detach().resolve_conj().resolve_neg())
            for x in operands
        ]
        results = [backend.adopt(y, strided=True) for y in program.run(arrays)]
        return [allocator.tensor_of(y, TORCH_DTYPES[as_dtype(y.dtype)]) for y in results]


def _infer_symbolic(op: OpSpec, inputs: Specs) -> Specs:
    """Inference on PyTorch's symbolic sizes, so that one compiled graph serves many shapes."""
    type_rule, shape_rule = type_rules.find(op.name), shape_rules.find(op.name)
    is_symbolic = any(isinstance(size, torch.SymInt) for x in inputs for size in x.shape)
    if is_symbolic and type_rule and shape_rule:
        try:
            dtypes, shapes = type_rule(op, *inputs), shape_rule(op, *inputs)
        except TypeError:
            pass  # The rule needs true ints. PyTorch then compiles again for each shape.
        else:
            if not isinstance(dtypes, tuple):
                dtypes, shapes = (dtypes,), (shapes,)
            return [TensorSpec(tuple(s), d) for s, d in zip(shapes, dtypes, strict=True)]
    return infer(op, [x._replace(shape=tuple(map(int, x.shape))) for x in inputs])


def _specs(op: OpSpec, tensors: Tensors) -> Specs:
    return [TensorSpec(tuple(x.shape), dtype_of(op.label, x)) for x in tensors]


def _fake_launch(key: str, operands: Tensors) -> list[torch.Tensor]:
    program = parse(key)
    device = next((x.device for x in operands if not x.is_cpu), torch.device("cpu"))
    results = []
    for spec in program.infer(_specs(program.op, operands), _infer_symbolic):
        shape = [
            torch.library.get_ctx().new_dynamic_size() if type(n) is int and n == UNKNOWN else n
            for n in spec.shape
        ]
        order = last_order(spec.ndim) if program.channels_last else range(spec.ndim)
        dtype = TORCH_DTYPES[spec.dtype]
        results.append(torch.empty_permuted(shape, tuple(order), dtype=dtype, device=device))
    return results


def _launch(program: TorchProgram, operands: Tensors) -> tuple[torch.Tensor, ...]:
    """Below autograd, but through the dispatcher, where the profiler and tracers see it."""
    with torch._C._AutoDispatchBelowAutograd():
        return tuple(_operator(program.key, operands))


def _remember(ctx: Any, program: TorchProgram, operands: Tensors, results: Tensors) -> None:
    kept = program.saved_from or len(results)
    ctx.program, ctx.floats = program, [i for i in range(kept) if results[i].is_floating_point()]
    ctx.zeros = [(results[i].shape, results[i].dtype) for i in ctx.floats]
    ctx.set_materialize_grads(False)  # It would fill a tensor of zeros for each saved one.
    ctx.save_for_backward(*operands, *results[kept:])
    ctx.mark_non_differentiable(*results[kept:])


def _backward(ctx: Any, *grads: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
    program, needs, tensors = ctx.program, ctx.needs_input_grad[2:], ctx.saved_tensors
    # A derivative's own saved tensors only spare it work: its gradient starts from the inputs.
    count = len(needs) - ctx.shortcuts
    primals, saved = tensors[:count], tensors[len(needs) :]
    if any(x is not None and x.is_complex() for x in (*primals, *grads)):
        raise NotImplementedError(f"For '{program.op.label}', complex tensors have no gradient.")
    douts = [
        primals[0].new_zeros(shape, dtype=dtype) if (grad := grads[index]) is None else grad
        for index, (shape, dtype) in zip(ctx.floats, ctx.zeros, strict=True)
    ]
    gradient = program.gradient(needs[:count])
    if torch.is_grad_enabled() and not in_transform():
        # A batch of gradients must be unpacked ahead of autograd, and only the dispatcher can.
        found = _operator(gradient.key, [*primals, *douts])
    else:
        found = _apply(gradient, [*primals, *douts, *saved], len(saved))
    results = iter(found)
    return None, None, *[next(results) if need else None for need in needs]


def _refuse_forward_mode(ctx: Any, *tangents: Any) -> None:
    raise NotImplementedError(
        f"For '{ctx.program.op.label}', msops has no forward-mode derivative (jvp, jacfwd). "
        "Use reverse mode: backward, grad, vjp or jacrev."
    )


class MsopsFunction(torch.autograd.Function):
    """The form for plain autograd. It is quicker to call than one with `setup_context`."""

    @staticmethod
    def forward(ctx: Any, program: TorchProgram, shortcuts: int, *operands: torch.Tensor) -> Any:
        results = _launch(program, operands)
        ctx.shortcuts = shortcuts
        _remember(ctx, program, operands, results)
        return results

    backward = staticmethod(_backward)
    jvp = staticmethod(_refuse_forward_mode)


class MsopsTransformable(torch.autograd.Function):
    """The form that `torch.func` needs."""

    @staticmethod
    def forward(program: TorchProgram, shortcuts: int, *operands: torch.Tensor) -> Any:
        return _launch(program, operands)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensors) -> None:
        ctx.shortcuts = inputs[1]
        _remember(ctx, inputs[0], inputs[2:], output)

    @staticmethod
    def vmap(info: Any, axes: Any, program: TorchProgram, shortcuts: int, *operands: Any) -> Any:
        pairs = list(zip(operands, axes[2:], strict=True))
        items = [
            _apply(program, [x if a is None else x.select(a, i) for x, a in pairs], shortcuts)
            for i in range(Validator("vmap").check_int("batch size", info.batch_size, 1))
        ]
        results = tuple(torch.stack(result) for result in zip(*items, strict=True))
        return results, (0,) * len(results)

    backward = staticmethod(_backward)
    jvp = staticmethod(_refuse_forward_mode)


def _is_recorded(operands: Tensors) -> bool:
    return torch.is_grad_enabled() and any(x.requires_grad for x in operands)


def in_transform() -> bool:
    """Whether a function of `torch.func` is running. PyTorch has no public way to ask."""
    return torch._C._are_functorch_transforms_active()


def has_tangent(operands: Tensors) -> bool:
    unpack: Any = forward_ad.unpack_dual
    return any(unpack(x).tangent is not None for x in operands)


def has_own_dispatch(x: torch.Tensor) -> bool:
    """Whether this is a subclass with no plain memory, as those that PyTorch traces with are."""
    return type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def _apply(program: TorchProgram, operands: Tensors, shortcuts: int = 0) -> Tensors:
    """Runs a program where autograd sees it. The last `shortcuts` operands are saved ones."""
    function: Any = MsopsFunction
    if in_transform():
        function = MsopsTransformable
    elif not _is_recorded(operands) and not has_tangent(operands):
        return _launch(program, operands)
    results: Tensors = function.apply(program, shortcuts, *operands)
    return results


def lies_channels_last(x: torch.Tensor) -> bool:
    if x.ndim not in _CHANNELS_LAST or x.is_contiguous():
        return False
    return x.is_contiguous(memory_format=_CHANNELS_LAST[x.ndim])


def autocast(op: OpSpec, inputs: Tensors) -> Tensors:
    """Under autocast, the inputs in the type that the operator's trait asks for."""
    rule, device = traits_of(op.name).autocast, inputs[0].device.type if inputs else "meta"
    if rule is None or device == "meta" or not torch.is_autocast_enabled(device):
        return inputs
    dtype = torch.get_autocast_dtype(device) if rule == "half" else torch.float32
    return [x.to(dtype) if x.is_floating_point() and x.itemsize < 8 else x for x in inputs]


def _gives_contiguous(op: OpSpec) -> bool:
    """But not as a part of a transposed layer or function, which version 0.1 lacked."""
    is_newer = op.label.startswith(("ConvTranspose", "conv_transpose"))
    return op.name in _GIVE_CONTIGUOUS and not is_newer


def call_op(op: OpSpec, inputs: Tensors) -> Tensors:
    """An operator's outputs, by the kernels for the layout that its inputs are in."""
    channels_last = (
        any(map(lies_channels_last, inputs))
        and not (traits_of(op.name).view or _gives_contiguous(op))
        and channels_last_form(op, _specs(op, inputs)) is not None
    )
    program = program_for(op, channels_last)
    if _is_recorded(inputs):
        program = program.recording(lambda: _specs(op, inputs), _infer_symbolic)
    return _apply(program, inputs)[: program.saved_from]


def _launch_with_autograd(key: str, operands: Tensors) -> Tensors:
    return list(_apply(parse(key), operands))


@functools.cache
def _launch_without_lists(operands: int, results: int) -> Any:
    name = f"launch_{operands}_to_{results}"
    arguments = ", ".join(f"Tensor x{index}" for index in range(operands))
    library.define(f"{name}(str program, {arguments}) -> ({', '.join(['Tensor'] * results)})")

    def launch(key: str, *tensors: torch.Tensor) -> Any:
        found = _operator(key, tensors)
        return tuple(found) if results > 1 else found[0]

    library.impl(name, launch, "CompositeImplicitAutograd")
    return getattr(torch.ops.msops, name)


def _launch_batch(key: str, operands: Tensors) -> Tensors:
    """For a vectorized `jacobian`. PyTorch loops over the batch, if an operator takes no list."""
    program = parse(key)
    count = len(program.infer(_specs(program.op, operands)))
    results = _launch_without_lists(len(operands), count)(key, *operands)
    return list(results) if count > 1 else [results]


library.define(
    "launch(str program, Tensor[] operands) -> Tensor[]", tags=torch.Tag.pt2_compliant_tag
)
library.impl("launch", lambda key, operands: run(parse(key), operands), "CompositeExplicitAutograd")
library.impl("launch", _launch_with_autograd, "Autograd")
library.impl("launch", _launch_batch, "Batched")
torch.library.register_fake("msops::launch", _fake_launch, lib=library)
_operator = torch.ops.msops.launch.default
