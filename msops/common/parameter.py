"""Parameter: a tensor that training updates and that a compiled graph reads afresh."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from msops.common.errors import TraceError
from msops.common.spec import Array
from msops.common.stack import is_tracing
from msops.common.tensor import Tensor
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
        set_data: Callable[..., Parameter]
        value: Callable[[], Tensor]

    def __init__(
        self, default_input: Any, name: str | None = None, requires_grad: bool = True
    ) -> None:
        check = Validator("Parameter")
        if default_input is None:
            check.fail("default_input", "a Tensor, an array, a number or a list", None, TypeError)
        if isinstance(default_input, Tensor):
            default_input = default_input._array()
        super().__init__(default_input)
        self.name = DEFAULT_NAME if name is None else check.check_value_type("name", name, str)
        self.requires_grad = check.check_bool("requires_grad", requires_grad)

    @property
    def data(self) -> Parameter:
        return self

    def clone(self, init: str = "same") -> Parameter:
        """A Parameter like this one, holding the "same" values, "zeros" or "ones"."""
        Validator("clone").check_choice("init", init, ("same", "zeros", "ones"))
        result = Parameter(self, self.name, self.requires_grad)
        if init != "same":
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

    def clone(self, prefix: str, init: str = "same") -> ParameterTuple:
        """Clones each Parameter, with `prefix` and a dot before its name."""
        clones = ParameterTuple(parameter.clone(init) for parameter in self)
        for clone in clones:
            clone.name = f"{prefix}.{clone.name}"
        return clones
