"""The base of the built-in layers, whose settings may be assigned after they are made."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ClassVar

from msops.common.validator import Validator
from msops.nn.cell import Cell

Attributes = dict[str, Any]


class Layer(Cell):
    """A Cell in which assigning a setting takes effect, or raises and changes nothing."""

    _settings: ClassVar[tuple[str, ...]] = ()
    _initial_only: ClassVar[tuple[str, ...]] = ()  # The arguments that only make the Parameters.
    _last_attribute: ClassVar[str]  # Until `__init__` has set this, nothing is checked.

    def _changed(self, name: str, value: Any) -> Attributes:
        """The attributes to store when a setting is assigned. Raises if it is refused."""
        raise NotImplementedError

    def _store(self, attributes: Attributes) -> None:
        for name, value in attributes.items():
            super().__setattr__(name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._last_attribute not in vars(self):
            super().__setattr__(name, value)
        elif name in self._settings:
            self._store(self._changed(name, value))
        # A subclass may keep an argument of such a name for its own use.
        elif name in self._initial_only and type(self).__module__.startswith("msops."):
            allowed = "given when the layer is made; later, replace its Parameters or use set_data"
            Validator(type(self).__name__).fail(name, allowed, "an assignment")
        else:
            super().__setattr__(name, value)

    def _bias_changed(self, name: str, value: Any) -> Attributes:
        """`has_bias` says whether there is a `bias`, so it is the bias that must be assigned."""
        if name == "bias":
            return {"bias": value, "has_bias": value is not None}
        check, has_bias = Validator(type(self).__name__), vars(self).get("bias") is not None
        if check.check_bool(name, value) is not has_bias:
            check.fail(name, f"{has_bias} until 'bias' is set to a Parameter or to None", value)
        return {name: has_bias}

    def _check_size(self, name: str, value: Any, parameter: str, axis: int) -> int:
        """A setting that is the size of an axis of a Parameter."""
        check, size = Validator(type(self).__name__), getattr(self, parameter).shape[axis]
        if check.check_int(name, value, 1) != size:
            check.fail(name, f"{size} until '{parameter}' is replaced by one that fits", value)
        return int(value)


def unshared(value: Any) -> Any:
    """A setting with tuples for its lists: a change to an item of a list would go unnoticed."""
    return tuple(map(unshared, value)) if isinstance(value, list | tuple) else value


class Configured(Layer):
    """A layer whose state all follows from its `_settings`, the arguments of its `__init__`."""

    _last_attribute = "_is_configured"

    def __init__(self, *settings: Any) -> None:
        super().__init__()
        self._store(self._with(dict(zip(self._settings, settings, strict=True))))
        self._is_configured = True

    def _derived(self, given: Attributes) -> Attributes:
        """Checks the settings, and returns the attributes that follow from them."""
        raise NotImplementedError

    def _with(self, given: Attributes) -> Attributes:
        return {name: unshared(value) for name, value in given.items()} | self._derived(given)

    def _changed(self, name: str, value: Any) -> Attributes:
        return self._with({each: getattr(self, each) for each in self._settings} | {name: value})

    def extend_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._settings)


class HeldPrimitive:
    """The Primitive that MindSpore's layer holds, and that its subclasses call.

    It follows the settings. It is no property, so a subclass may set an attribute of its name.
    """

    def __init__(self, kind: type, arguments: Callable[[Any], tuple[Any, ...]]) -> None:
        self._make, self._arguments = functools.lru_cache(256)(kind), arguments

    def __get__(self, layer: Any, owner: type) -> Any:
        return self if layer is None else self._make(*self._arguments(layer))
