"""What an operator declares about itself, for graph passes, transformations and bridges."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from msops.common.registry import Registry, is_ceded
from msops.common.spec import OpSpec, Specs, TensorSpec
from msops.common.validator import Validator


@dataclass(frozen=True)
class Traits:
    """`register_traits` describes each."""

    elementwise: bool = False
    view: bool = False
    channels_last: Callable[..., OpSpec | None] | None = None
    prefers_channels_last: bool = False
    kept_axes: Callable[..., Sequence[Any]] | tuple[int, ...] = ()
    by_sample: Callable[..., Sequence[int] | None] | None = None
    autocast: str | None = None
    stops_gradient: bool = False
    no_gradient_inputs: tuple[int, ...] = ()
    no_gradient_outputs: tuple[int, ...] = ()
    complex_gradient: bool = True
    repeatable: bool = True


_NONE = Traits()
_NAMES = tuple(field.name for field in fields(Traits))

traits: Registry[str, Traits] = Registry("traits")


def traits_of(name: str) -> Traits:
    return traits.entries.get(name, _NONE)


def register_traits(*names: str, override: bool = False, **declared: Any) -> None:
    """Declares what graphs, transformations and bridges may assume of these operators.

    Each trait is optional, and several calls may each add some. In a rule, `inputs` are
    TensorSpecs whose unknown sizes are symbols, as in `Tensor.shape`.

    Args:
        names: The operators.
        override: Whether a trait that was declared before may change.
        declared: Any of the following.

            - **elementwise** (bool) - Each element of the output comes from the same element of
              the inputs, which broadcast. It runs in any layout, and keeps its inputs' sizes.
            - **view** (bool) - In pynative mode the output shares the first input's memory.
            - **channels_last** (rule) - `rule(op, *inputs)` returns the operator to run if axis 1
              of each input and output of rank 3 or more is moved to the end, or None if there is
              none. A chain of convolutions then stays channels-last through it.
            - **prefers_channels_last** (bool) - A chain of these is worth the transposes at its
              ends, as one of convolutions is.
            - **kept_axes** (tuple or rule) - The axes of the first input whose sizes the first
              output keeps. Or `rule(op, *inputs)` returns the output's leading sizes, each one of
              the inputs' or None. It tells a graph which unknown sizes are equal.
            - **by_sample** (rule) - If each place on the outputs' axis 0 depends only on the same
              place in the inputs, `rule(op, *inputs)` returns the positions of those that all
              places share, such as weights. Otherwise it returns None. A graph may then take a
              large batch through the operator in slices.
            - **autocast** (str) - "half" or "float32": the type of its float inputs under
              PyTorch's autocast. Otherwise it takes what it is given.
            - **stops_gradient** (bool) - To `grad`, its result is a constant.
            - **no_gradient_inputs** (tuple) - The positions of float inputs that are constants to
              `grad`, such as boxes. The bprop's `needs` is False for them.
            - **no_gradient_outputs** (tuple) - The same for outputs, such as a mean that is kept
              for the bprop. Its `dout` is None for them.
            - **complex_gradient** (bool) - False if its bprop is wrong for complex numbers, as
              one that multiplies by a derivative is. `grad` then refuses them.
            - **repeatable** (bool) - False if its last bits may change from run to run, as when
              it adds floats atomically.

    Examples:
        >>> import msops as ms
        >>> def in_nhwc(op, x):
        ...     return op.derive(data_format="NHWC") if op.attrs["data_format"] == "NCHW" else None
        >>> ms.register_traits("MyBlur", channels_last=in_nhwc, kept_axes=(0, 1, 2, 3))
    """
    check = Validator("register_traits")
    for trait, value in declared.items():
        _check_trait(check, trait, value)
    names = tuple(name for name in traits.checked(names) if not is_ceded(name))
    merged = {name: replace(traits_of(name), **declared) for name in names}
    for name in () if override else names:
        for trait, value in declared.items():
            if getattr(traits_of(name), trait) not in (getattr(_NONE, trait), value):
                raise ValueError(
                    f"The trait '{trait}' of '{name}' is already registered. "
                    "Pass override=True to replace it."
                )
    for name, all_traits in merged.items():
        traits.add([name], all_traits, override=override, default=True)


def _check_trait(check: Validator, trait: str, value: Any) -> None:
    check.check_choice("trait", trait, _NAMES)
    if isinstance(getattr(_NONE, trait), bool):
        check.check_bool(trait, value)
    elif trait == "autocast" and value is not None:
        check.check_choice(trait, value, ("half", "float32"))
    elif getattr(_NONE, trait) == () and not (trait == "kept_axes" and callable(value)):
        for position in check.check_value_type(trait, value, tuple):
            check.check_int(trait, position, 0)
    elif trait in ("channels_last", "by_sample") and not (value is None or callable(value)):
        check.fail(trait, "a function or None", repr(value), TypeError)


def sliced_inputs(op: OpSpec, inputs: Specs, output: TensorSpec) -> list[bool] | None:
    """Which inputs to slice for a slice of the outputs' axis 0, or None if that is not known."""
    declared = traits_of(op.name)
    shared = () if declared.elementwise else declared.by_sample and declared.by_sample(op, *inputs)
    if shared is None or not output.ndim:
        return None
    ranks = [
        x.ndim if index == 0 and not declared.elementwise else output.ndim
        for index, x in enumerate(inputs)
    ]
    return [  # Any other input broadcasts.
        index not in shared and x.ndim == rank and x.shape[:1] == output.shape[:1]
        for index, (x, rank) in enumerate(zip(inputs, ranks, strict=True))
    ]


def first_shape(op: OpSpec, x: TensorSpec, *others: TensorSpec) -> Sequence[Any]:
    """The `kept_axes` of an operator whose output has its first input's shape."""
    return x.shape


def shape_in(attribute: str) -> Callable[..., Sequence[Any]]:
    """The `kept_axes` of an operator whose output's shape is an attribute."""
    return lambda op, *inputs: op.attrs[attribute]
