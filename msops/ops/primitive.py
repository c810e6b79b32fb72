"""Primitive: the front end of an operator."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

from msops.common.cache import BoundedCache
from msops.common.dtype import DType
from msops.common.errors import TraceError
from msops.common.registry import is_front_end
from msops.common.spec import OpSpec, freeze
from msops.common.tensor import Tensor, as_tensor
from msops.runtime.dispatch import call

__all__ = ["Primitive", "prim_attr_register"]

F = TypeVar("F", bound=Callable[..., Any])


class Primitive:
    """An operator: a name, and attributes that `__init__` validates and then freezes.

    Calling it looks up the inference, kernel and bprop registered under its name.

    Args:
        name: The name under which its rules are registered. `prim_attr_register` uses the
            class's name.

    Examples:
        >>> from msops import Validator, ops
        >>> class Scale(ops.Primitive):
        ...     @ops.prim_attr_register
        ...     def __init__(self, by=1.0):
        ...         self.add_prim_attr("by", Validator(self.name).check_number("by", by))
        >>> Scale(2)
        Prim[Scale]<by=2.0>
    """

    _spec: OpSpec | None = None  # Set once the attributes are frozen.
    # `add_prim_attr` replaces it, and graphs are then traced again.
    _graph_reads: tuple[str, ...] = ("_spec",)
    _input_names: Sequence[str] = ()
    _arguments: tuple[Sequence[Any], Mapping[str, Any]] = (), {}  # For the checker's reports.

    def __init__(self, name: str | None = None) -> None:
        self.name = name or type(self).__name__
        self.attrs: dict[str, Any] = {}

    @property
    def spec(self) -> OpSpec:
        """The name and frozen attributes: all that inference and kernels see."""
        if self._spec is None:
            if "attrs" not in vars(self):
                raise TypeError(
                    f"The __init__ of '{type(self).__name__}' needs @prim_attr_register."
                )
            self._spec = self._frozen()
        return self._spec

    def _frozen(self) -> OpSpec:
        spec = OpSpec(self.name, self.attrs)
        spec.is_built_in = type(self) is not Primitive and is_front_end(type(self).__module__)
        return spec

    def add_prim_attr(self, name: str, value: Any) -> Primitive:
        """Sets an attribute. After `__init__`, only a new one may be added."""
        if self._spec is not None:
            frozen = freeze(self.name, name, value)
            if name in self.attrs and repr(frozen) == repr(self._spec.attrs[name]):
                return self
            self._refuse_change(name)
            self._spec = self._spec.derive(**{name: frozen})
        self.attrs[name] = vars(self)[name] = value
        return self

    def set_prim_attrs(self, **attrs: Any) -> None:
        """In `__init__`: makes these the only attributes, in place of the arguments as given."""
        self.attrs = attrs
        for name, value in attrs.items():
            vars(self).setdefault(name, value)

    def init_prim_io_names(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        """Names the inputs, for error messages."""
        self._input_names = tuple(inputs)

    def set_device(self, device_target: str) -> Primitive:
        """Accepted for MindSpore code. The context and the inputs choose the device."""
        return self

    def get_attr_dict(self) -> dict[str, Any]:
        return dict(self.attrs)

    def _refuse_change(self, name: str) -> None:
        if self._spec is not None and not name.startswith("_") and name in vars(self):
            raise AttributeError(
                f"For '{self.name}', the '{name}' is frozen once __init__ has checked it. "
                "Make a new operator instead."
            )

    def __setattr__(self, name: str, value: Any) -> None:
        self._refuse_change(name)
        super().__setattr__(name, value)

    def bind(self, *args: Any, **kwargs: Any) -> tuple[OpSpec, Sequence[Tensor]]:
        """Turns a call's arguments into the operator to run and its tensor inputs.

        Override it where an argument is not a tensor, such as an axis or a shape.
        """
        names = self._input_names
        if kwargs:
            rest = names[len(args) :]
            if set(rest) != set(kwargs):
                raise TypeError(
                    f"For '{self.name}', the inputs are ({', '.join(names) or 'positional'}), "
                    f"but got {len(args)} by position and {', '.join(kwargs)} by name."
                )
            args += tuple(kwargs[name] for name in rest)
        for x in args:
            if not isinstance(x, Tensor):
                args = tuple(
                    as_tensor(a, self.name, _input_name(names, i)) for i, a in enumerate(args)
                )
                break
        return self._spec or self.spec, args

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            op, inputs = self.bind(*args, **kwargs)
        except TypeError:
            self._check_arguments(args, kwargs)
            raise
        return call(op, *inputs)

    def _check_arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        signature = inspect.signature(self.bind)
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            names = ", ".join(signature.parameters)
            raise TypeError(f"For '{self.name}', the inputs are ({names}): {error}.") from None

    def __repr__(self) -> str:
        attrs = ", ".join(f"{name}={value}" for name, value in self.attrs.items())
        return f"Prim[{self.name}]<{attrs}>" if attrs else f"Prim[{self.name}]"


def _input_name(names: Sequence[str], index: int) -> str:
    return names[index] if index < len(names) else f"input {index}"


def prim_attr_register(init: F) -> F:
    """Decorates a Primitive's `__init__`: records each argument as an attribute, runs the checks
    in its body, then freezes the attributes.

    The operator takes the name of the class that defines this `__init__`.
    """
    signature = inspect.signature(init)
    name = init.__qualname__.split(".")[-2]

    @functools.wraps(init)
    def register(self: Primitive, *args: Any, **kwargs: Any) -> None:
        is_outermost = "attrs" not in vars(self)
        try:
            bound = signature.bind(self, *args, **kwargs)
        except TypeError as error:
            raise TypeError(f"For '{name}', {error}.") from None
        bound.apply_defaults()
        if is_outermost:
            Primitive.__init__(self, name)
            self._arguments = args, kwargs
        for argument, value in list(bound.arguments.items())[1:]:
            if signature.parameters[argument].kind is not inspect.Parameter.VAR_KEYWORD:
                self.add_prim_attr(argument, value)
        init(self, *args, **kwargs)
        if is_outermost:
            self._spec = self._frozen()

    return cast("F", register)


def _is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_constant, value))
    return value is None or type(value) in (bool, int, float, str, DType)


def cached_op(build: Callable[..., OpSpec]) -> Callable[..., OpSpec]:
    """Remembers the operators that a functional form builds from its positional arguments."""
    by_text: BoundedCache[str, OpSpec] = BoundedCache(256)
    by_identity: BoundedCache[tuple[Any, ...], tuple[tuple[Any, ...], OpSpec]] = BoundedCache(256)

    @functools.wraps(build)
    def find(*args: Any) -> OpSpec:
        # Equality does not tell 1 from True or 1.0. Identity does, and is met by the constants
        # at a call site; text does too, but costs as much as a small launch.
        try:
            seen, op = by_identity[args]
            if all(map(operator.is_, args, seen)):
                return op
        except (KeyError, TypeError, TraceError):  # An unknown size has no hash.
            pass
        key = repr(args)
        if known := by_text.get(key):
            return known
        op = build(*args)
        if not op.dims():
            by_text.put(key, op)
            if _is_constant(args):
                by_identity.put(args, (args, op))
        return op

    return find
