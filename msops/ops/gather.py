"""Picking elements by index."""

from __future__ import annotations

from typing import Any

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.ops.arguments import Bound, as_axis, as_sizes, documented, run
from msops.ops.primitive import Primitive, prim_attr_register

__all__ = [
    "Gather", "GatherD", "GatherDGradV2", "GatherGrad", "gather", "gather_d", "gather_elements",
]  # fmt: skip

_GATHER, _GATHER_D = OpSpec("Gather"), OpSpec("GatherD")


def _axis_of(operator: str, name: str, axis: Any, rank: int) -> int:
    if rank == 0:
        Validator(operator).fail("input", "of rank 1 or more", "shape ()")
    return as_axis(operator, name, axis, rank)


def _gather_op(params_rank: int, indices: Tensor, axis: Any, batch_dims: Any) -> OpSpec:
    check = Validator("Gather")
    axis = _axis_of("Gather", "axis", axis, params_rank)
    batch_dims = check.check_int("batch_dims", batch_dims, -indices.ndim, indices.ndim)
    if batch_dims < 0:
        batch_dims += indices.ndim
    return _GATHER.derive(axis=axis, batch_dims=batch_dims)


def _bind_gather(params: Any, indices: Any, axis: Any, batch_dims: Any) -> Bound:
    params = as_tensor(params, "Gather", "input_params")
    indices = as_tensor(indices, "Gather", "input_indices")
    return _gather_op(params.ndim, indices, axis, batch_dims), (params, indices)


def _bind_gather_d(x: Any, dim: Any, index: Any) -> Bound:
    x, index = as_tensor(x, "GatherD", "x"), as_tensor(index, "GatherD", "index")
    return _GATHER_D.derive(dim=_axis_of("GatherD", "dim", dim, x.ndim)), (x, index)


@documented()
class Gather(Primitive):
    """Picks slices along an axis. A negative index counts from the end.

    .. math:: y[b, o, j, i] = params[b, o, indices[b, j], i]

    Args:
        batch_dims (int): How many leading axes (b above) the two inputs share. Default: 0.

    Inputs:
        - **input_params** (Tensor) - Of any dtype.
        - **input_indices** (Tensor) - Of int32 or int64.
        - **axis** (int) - The axis to pick along, at least `batch_dims`.

    Outputs:
        Tensor of shape `params.shape[:axis] + indices.shape[batch_dims:] + params.shape[axis+1:]`.

    Raises:
        TypeError: If the indices are of another dtype.
        ValueError: If `axis` or `batch_dims` is out of range.
        RuntimeError: If an index is out of range, or the batch sizes differ.

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Gather()(ms.Tensor([10, 20, 30]), ms.Tensor([2, 0, -1]), 0))
        [30 10 30]
    """

    @prim_attr_register
    def __init__(self, batch_dims: int = 0) -> None:
        Validator(self.name).check_int("batch_dims", batch_dims)

    def bind(self, input_params: Any, input_indices: Any, axis: Any) -> Bound:
        return _bind_gather(input_params, input_indices, axis, self.attrs["batch_dims"])


@documented()
class GatherGrad(Primitive):
    r"""Gives the gradient of Gather. Repeated indices add up, in a fixed order.

    .. math:: dparams[b, o, k, i] = \sum_{j : indices[b, j] = k} dout[b, o, j, i]

    Args:
        batch_dims (int): As for Gather. Default: 0.

    Inputs:
        - **dout** (Tensor) - Of the shape of Gather's output.
        - **input_indices** (Tensor) - As for Gather.
        - **axis** (int) - As for Gather.
        - **input_shape** (tuple[int]) - The shape of Gather's `input_params`.

    Outputs:
        Tensor of shape `input_shape`.

    Raises:
        ValueError: If `dout` has another shape.
        RuntimeError: If an index is out of range.

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.GatherGrad()(ms.Tensor([1.0, 2.0, 4.0]), ms.Tensor([2, 0, -1]), 0, (3,)))
        [2. 0. 5.]
    """

    @prim_attr_register
    def __init__(self, batch_dims: int = 0) -> None:
        Validator(self.name).check_int("batch_dims", batch_dims)

    def bind(self, dout: Any, input_indices: Any, axis: Any, input_shape: Any) -> Bound:
        indices = as_tensor(input_indices, self.name, "input_indices")
        shape = as_sizes(self.name, "input_shape", input_shape)
        forward = _gather_op(len(shape), indices, axis, self.attrs["batch_dims"])
        inputs = (as_tensor(dout, self.name, "dout"), indices)
        return forward.derive(self.name, input_shape=shape), inputs


@documented()
class GatherD(Primitive):
    """Picks single elements along an axis. A negative index counts from the end.

    .. math:: y[o, j, i] = x[o, index[o, j, i], i]

    Inputs:
        - **x** (Tensor) - Of any dtype.
        - **dim** (int) - The axis to pick along.
        - **index** (Tensor) - Of int32 or int64, of the rank of `x` and no longer on other axes.

    Outputs:
        Tensor of the shape of `index`.

    Raises:
        TypeError: If `index` is of another dtype.
        ValueError: If `dim` is out of range, or the shapes do not fit.
        RuntimeError: If an index is out of range.

    Examples:
        >>> import msops as ms
        >>> ms.ops.GatherD()(ms.Tensor([[1, 2], [3, 4]]), 1, ms.Tensor([[1], [0]])).tolist()
        [[2], [3]]
    """

    @prim_attr_register
    def __init__(self) -> None:
        pass

    def bind(self, x: Any, dim: Any, index: Any) -> Bound:
        return _bind_gather_d(x, dim, index)


@documented()
class GatherDGradV2(Primitive):
    r"""Gives the gradient of GatherD. Repeated indices add up, in a fixed order.

    .. math:: dx[o, k, i] = \sum_{j : index[o, j, i] = k} dout[o, j, i]

    Inputs:
        - **x** (Tensor) - GatherD's input. Only its shape is used.
        - **dim** (int) - As for GatherD.
        - **index** (Tensor) - As for GatherD.
        - **dout** (Tensor) - Of the shape of `index`.

    Outputs:
        Tensor of the shape of `x`.

    Raises:
        ValueError: If the shapes do not fit.
        RuntimeError: If an index is out of range.

    Examples:
        >>> import msops as ms
        >>> x, index = ms.ops.zeros(3), ms.Tensor([2, 2])
        >>> print(ms.ops.GatherDGradV2()(x, 0, index, ms.Tensor([1.0, 2.0])))
        [0. 0. 3.]
    """

    @prim_attr_register
    def __init__(self) -> None:
        pass

    def bind(self, x: Any, dim: Any, index: Any, dout: Any) -> Bound:
        forward, (x, index) = _bind_gather_d(x, dim, index)
        inputs = (as_tensor(dout, self.name, "dout"), index)
        return forward.derive(self.name, input_shape=x.shape), inputs


def gather(input_params: Any, input_indices: Any, axis: Any, batch_dims: int = 0) -> Tensor:
    """Picks the slices at `input_indices` along `axis`. See `Gather`."""
    return run(_bind_gather(input_params, input_indices, axis, batch_dims))


def gather_d(x: Any, dim: int, index: Any) -> Tensor:
    """Picks one element along `dim` for each element of `index`. See `GatherD`."""
    return run(_bind_gather_d(x, dim, index))


def gather_elements(input: Any, dim: int, index: Any) -> Tensor:
    """The same as `gather_d`."""
    return run(_bind_gather_d(input, dim, index))
