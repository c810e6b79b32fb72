"""Parameter: a tensor that training updates and that a compiled graph reads afresh."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from msops.common.errors import TraceError
from msops.common.registry import on_override
from msops.common.spec import Array
from msops.common.stack import is_tracing, top_interpreter
from msops.common.tensor import Tensor, is_tensor_like
from msops.common.validator import Validator
from msops.common.watched import Watched

__all__ = ["Parameter", "ParameterTuple"]

DEFAULT_NAME = "Parameter"


class Parameter(Watched, Tensor):
    """A named tensor that an optimizer updates in place.

    Args:
        default_input: Its first value, which is copied.
        name: Its name in checkpoints. A Cell names it after the attribute that holds it.
        requires_grad: Whether `trainable_params` lists it. If not, its gradient as a weight is 0.

    The other arguments are for MindSpore's parallel training and storage, and have no effect.

    Examples:
        >>> import msops as ms
        >>> ms.Parameter(ms.Tensor([1.0, 2.0]), name="w")
        Parameter (name=w, shape=(2,), dtype=Float32, requires_grad=True)
    """

    _replayed = ("requires_grad",)
    # If it joined a Cell that was already in a network: its name without that Cell's path, which
    # is what older checkpoints call it.
    _unplaced_name: str | None = None
    # A name that it had, and what MindSpore would have called it then.
    _mindspore_name: tuple[str | None, str] = None, ""

    if TYPE_CHECKING:  # Installed by the runtime, which knows how to write safely.
        _write: Callable[..., Parameter]
        value: Callable[[], Tensor]
        _initializer: Callable[..., Tensor]  # Installed by its module, which imports this one.

    def __init__(
        self,
        default_input: Any,
        name: str | None = None,
        requires_grad: bool = True,
        layerwise_parallel: bool = False,
        parallel_optimizer: bool = True,
        storage_format: str = "",
        device: str | None = None,
    ) -> None:
        check = Validator("Parameter")
        if default_input is None:
            check.fail("default_input", "a Tensor, an array, a number or a list", None, TypeError)
        check.check_bool("layerwise_parallel", layerwise_parallel)
        check.check_bool("parallel_optimizer", parallel_optimizer)
        check.check_value_type("storage_format", storage_format, str)
        if device is not None:
            check.check_choice("device", device, ("CPU", "Remote"))
        if isinstance(default_input, Tensor):
            default_input = default_input._array()
        super().__init__(default_input)
        self.name = DEFAULT_NAME if name is None else check.check_value_type("name", name, str)
        self.requires_grad = check.check_bool("requires_grad", requires_grad)

    @property
    def data(self) -> Parameter:
        return self

    def set_data(self, data: Any, slice_shape: bool = False) -> Parameter:
        """Copies `data` into the Parameter, converted to its dtype. A number fills it.

        Args:
            data: A Tensor or an array of the Parameter's shape, or a number.
            slice_shape: Allows another shape. Compiled functions are then traced again.
        """
        check = Validator("set_data")
        may_differ = check.check_bool("slice_shape", slice_shape) and is_tensor_like(data)
        if not may_differ or tuple(data.shape) == self.shape:
            return self._write(data)
        if is_tracing():
            raise TraceError(f"the new shape of the Parameter '{self.name}'")
        if top_interpreter.get() is not None:
            check.fail("data", f"of shape {self.shape} under a transformation", data.shape)
        resized = Parameter(Tensor(data, self.dtype))._data
        for forget in on_override:  # Graphs have planned for the old shape.
            forget()
        self._data = resized
        return self

    def clone(self, init: Any = "same") -> Parameter:
        """A Parameter like this one, with the "same" values or those that `initializer` makes."""
        result = Parameter(self, self.name, self.requires_grad)
        if not isinstance(init, str) or init not in ("same", "zeros", "ones"):
            result._data = Parameter(self._initializer(init, self.shape, self.dtype))._data
        elif init != "same":
            result._data.fill(init == "ones")
        return result

    def _array(self) -> Array:
        if is_tracing():  # The graph would keep this value after the Parameter has changed.
            raise TraceError(f"the value of the Parameter '{self.name}'")
        return self._data

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"_mindspore_name": self._mindspore_name}
        return Parameter, (self.asnumpy(), self.name, self.requires_grad), state

    def __repr__(self) -> str:
        return (
            f"Parameter (name={self.name}, shape={self.shape}, dtype={self.dtype}, "
            f"requires_grad={self.requires_grad})"
        )

    __str__ = __repr__


class ParameterTuple(tuple[Parameter, ...]):
    """A tuple of Parameters.

    Examples:
        >>> import msops as ms
        >>> weights = ms.ParameterTuple([ms.Parameter([1.0], name="w")])
        >>> weights.clone("moments", init="zeros")[0].name
        'moments.w'
    """

    def __new__(cls, iterable: Iterable[Parameter]) -> ParameterTuple:
        check = Validator("ParameterTuple")
        return super().__new__(
            cls, [check.check_value_type("iterable", p, Parameter) for p in iterable]
        )

    def clone(self, prefix: str, init: Any = "same") -> ParameterTuple:
        """Clones each Parameter, with `prefix` and a dot before its name."""
        clones = ParameterTuple(parameter.clone(init) for parameter in self)
        for clone in clones:
            clone.name = f"{prefix}.{clone.name}"
        return clones
