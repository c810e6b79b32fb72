"""`jit`: compiles a function once for each input signature."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from msops.common import registry
from msops.common.cache import BoundedCache
from msops.common.context import GRAPH_MODE, settings
from msops.common.dim import SizeDecides
from msops.common.errors import TraceError, UnsupportedError, warn
from msops.common.interpreter import current, is_tracing
from msops.common.interrupts import finish_all
from msops.common.parameter import Parameter
from msops.common.spec import UNKNOWN, Array, Arrays, TensorSpec
from msops.common.tensor import (
    UNKNOWN_RANK,
    Placeholder,
    Tensor,
    as_tensor,
    is_tensor_like,
    to_host,
)
from msops.common.tree import fingerprint, leaves, map_leaves
from msops.common.validator import Validator
from msops.kernels.backend import select_backend
from msops.runtime.dispatch import present
from msops.runtime.graph.arena import Arenas
from msops.runtime.graph.guard import Guard
from msops.runtime.graph.program import Program
from msops.runtime.graph.reads import Reach, Reads
from msops.runtime.graph.trace import Freezer, Tracer, depend_on, frozen_copy, is_graph_input

SIGNATURES_KEPT = 32
STATES_KEPT = 3  # For each signature: enough to go back and forth between training and testing.
_TRACES_BEFORE_WARNING = 32  # In a row, each for a changed value.
_CONSTRUCTS = ("construct", "_construct_as_graph")  # What `set_inputs` speaks of.

_overrides: list[None] = []  # Its length tells graphs that a kernel or rule has been replaced.
registry.on_override.append(lambda: _overrides.append(None))


class _Entry(NamedTuple):
    program: Program | None  # None if the function has to run in pynative mode.
    guard: Guard = Guard()
    flags: Sequence[tuple[object, str, Any]] = ()  # What the function does with `set_train`.
    device: int | None = None


class _ByIdentity:
    """Keys a cache by an object itself, and keeps it alive so that its id stays its own."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.value is self.value


def _constant_key(value: Any) -> Hashable:
    if isinstance(value, slice):
        return slice, *map(_constant_key, (value.start, value.stop, value.step))
    if isinstance(value, int | float | complex | str | np.generic):
        return type(value).__name__, repr(value)
    if isinstance(value, Tensor) or not isinstance(value, Hashable):
        return _ByIdentity(value)
    if dataclasses.is_dataclass(value) and type(value).__hash__ is not object.__hash__:
        fields = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
        return fingerprint(_constant_key, (type(value), fields))
    if isinstance(value, type) or type(value).__hash__ is object.__hash__:
        return _ByIdentity(value)
    if hasattr(value, "__dict__") and not callable(value):  # Its `==` may leave a field out.
        return type(value), *[(name, _field_key(field)) for name, field in vars(value).items()]
    return type(value), value


def _field_key(field: Any) -> Hashable:
    is_plain = isinstance(field, int | float | str | tuple) and not hasattr(field, "__dict__")
    return fingerprint(_constant_key, field) if is_plain else _ByIdentity(field)


class _BoundMethods(dict["Compiled", "Compiled"]):
    """One instance's compiled methods. A copy of the instance starts with none."""

    def __init__(self, instance: object = None) -> None:
        super().__init__()
        self.instance = instance

    def __reduce__(self) -> tuple[Any, ...]:
        return _BoundMethods, ()


class Compiled:
    """A function with its graphs. Inside another transformation it is simply called.

    `owner` is the Cell, if any, whose `set_inputs` applies. Attributes are those of `fn`, so a
    compiled Cell still offers `set_train`, `trainable_params` and its layers.
    """

    _graph_reads = ("_fn",)

    def __init__(
        self,
        fn: Callable[..., Any],
        *,
        owner: object = None,
        fullgraph: bool = False,
        freeze: bool = False,
    ) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._fn, self._owner = fn, fn if owner is None else owner
        self._takes_declared_inputs = True
        self._fullgraph, self._freeze = fullgraph, freeze
        self._snapshot: dict[int, tuple[Parameter, Array]] = {}
        self._entries: BoundedCache[Hashable, list[_Entry]] = BoundedCache(SIGNATURES_KEPT)
        self._arenas = Arenas()
        self._warned: set[str] = set()
        self._traces_in_a_row = [0]  # In a list, which is quicker to write than an attribute.
        self._is_built = True  # From here on, a new attribute goes to `fn`.

    def __get__(self, instance: object, kind: type | None = None) -> Compiled:
        """As a method, it keeps its graphs in the instance, so that they go when that goes."""
        if instance is None:
            return self
        bound: _BoundMethods | None = vars(instance).get("_compiled_methods")
        if bound is None or bound.instance is not instance:
            bound = vars(instance)["_compiled_methods"] = _BoundMethods(instance)
        if self not in bound:
            bound[self] = Compiled(
                self._fn.__get__(instance, kind),
                owner=instance,
                fullgraph=self._fullgraph,
                freeze=self._freeze,
            )
            bound[self]._takes_declared_inputs = self._fn.__name__ in _CONSTRUCTS
        return bound[self]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_is_built" not in vars(self):
            raise AttributeError(name)
        return getattr(self._fn, name)

    def _is_own(self, name: str) -> bool:
        if name.startswith("__") or "_is_built" not in vars(self):
            return True
        if name in vars(self):
            return name not in getattr(self._fn, "__dict__", ()) or isinstance(self._fn, Compiled)
        return not type(self._fn).__dictoffset__

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_own(name):
            super().__setattr__(name, value)
        else:
            setattr(self._fn, name, value)

    def __delattr__(self, name: str) -> None:
        if self._is_own(name):
            super().__delattr__(name)
        else:
            delattr(self._fn, name)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A copy traces anew, but keeps the snapshot. A decorated function goes by its name."""
        if isinstance(self._fn, FunctionType):
            found: Any = sys.modules.get(self._fn.__module__)
            for part in self._fn.__qualname__.split("."):
                found = getattr(found, part, None)
            if found is self:
                return self._fn.__qualname__
        kept = ("_fn", "_owner", "_fullgraph", "_freeze", "_takes_declared_inputs")
        snapshot = {key: (p, to_host(array)) for key, (p, array) in self._snapshot.items()}
        state = {name: vars(self)[name] for name in kept} | {"_snapshot": snapshot}
        return object.__new__, (type(self),), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        options = {name: state[f"_{name}"] for name in ("owner", "fullgraph", "freeze")}
        Compiled.__init__(self, state["_fn"], **options)
        self._takes_declared_inputs = state["_takes_declared_inputs"]
        for parameter, array in state["_snapshot"].values():
            self._snapshot[id(parameter)] = parameter, frozen_copy(array)

    def _call_python(self, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            for value in (self._fn, *leaves((args, kwargs))):
                depend_on(value)
        if not self._freeze:
            return self._fn(*args, **kwargs)
        freezer = Freezer(self._snapshot)
        return freezer.run(lambda: map_leaves(freezer.export, self._fn(*args, **kwargs)))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if current.get() is not None:
            return self._call_python(*args, **kwargs)
        try:
            return self._run(args, kwargs, as_declared=True)
        except SizeDecides:  # Raised by a plan, so before any Parameter is written.
            pass
        try:
            return self._run(args, kwargs, as_declared=False)
        except SizeDecides as error:  # The data decides that size.
            if self._fullgraph:
                raise
            self._warn_of(error)
        return self._run_python(args, kwargs)

    def _run_python(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        args, kwargs = map_leaves(_as_tensor_if_array, (args, kwargs))
        return self._call_python(*args, **kwargs)

    def _run(self, args: Sequence[Any], kwargs: dict[str, Any], *, as_declared: bool) -> Any:
        (program, _, flags, device), inputs = self._entry(
            args, kwargs, not self._fullgraph, as_declared
        )
        if program is None:
            return self._run_python(args, kwargs)
        arrays = [x._array() for x in inputs]
        if program.backend.on_device:
            with program.backend.scope(device):
                result = program.run(arrays)
        else:
            result = program.run(arrays)
        if flags:
            finish_all(setattr, flags)
        return result

    def compile(
        self, args: Sequence[Any], kwargs: dict[str, Any], *, may_fall_back: bool = False
    ) -> tuple[Program | None, list[Tensor], int | None]:
        """The program for a call, with its tensor inputs and its device."""
        entry, inputs = self._entry(args, kwargs, may_fall_back)
        return entry.program, inputs, entry.device

    def _entry(
        self,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        may_fall_back: bool,
        as_declared: bool = True,
    ) -> tuple[_Entry, list[Tensor]]:
        inputs: list[Tensor] = []

        def describe(leaf: Any) -> Hashable:
            if not is_graph_input(leaf):
                return _constant_key(leaf)
            inputs.append(present(as_tensor(leaf, "jit", "argument")))
            return None

        structure = fingerprint(describe, (args, kwargs) if kwargs else args)
        specs = [TensorSpec(x.shape, x.dtype) for x in inputs]
        if (
            as_declared
            and self._takes_declared_inputs
            and getattr(self._owner, "_input_signature", None) is not None
        ):
            specs = _declared_specs(self._owner, args, kwargs)
        arrays = [x._data for x in inputs if not isinstance(x._data, Placeholder)]
        backend = select_backend(arrays)
        device = backend.device_of(arrays)
        key = (structure, backend, device, len(_overrides), *specs)
        entries = self._entries.get(key, [])
        for entry in entries:
            if entry.guard.holds() and (may_fall_back or entry.program):
                if entry.device is not None and _has_moved(entry, arrays):
                    continue
                self._traces_in_a_row[0] = 0
                return entry, inputs
        if entries and not entries[0].guard.holds_outside_cells():
            self._note_retrace()
        with backend.scope(device):
            entry = self._trace((args, kwargs), specs, arrays, may_fall_back)
        self._entries.put(key, [entry, *entries][:STATES_KEPT])
        return entry, inputs

    def _warn_of(self, error: TraceError) -> None:
        if error.location not in self._warned:
            self._warned.add(error.location)
            warn(f"{error}, so this function runs in pynative mode.")

    def _note_retrace(self) -> None:
        self._traces_in_a_row[0] += 1
        if self._traces_in_a_row[0] == _TRACES_BEFORE_WARNING and "slow" not in self._warned:
            self._warned.add("slow")
            warn(
                "This function is traced again at every call, which is slow: a Python value that "
                "it reads keeps changing. Pass it as a Tensor, or keep it in a Parameter."
            )

    def _trace(
        self,
        arguments: Any,
        specs: list[TensorSpec],
        arrays: Arrays,
        may_fall_back: bool,
    ) -> _Entry:
        reads = Reads(compares_arrays=not self._freeze)
        tracer = Tracer(reads)
        try:
            for leaf in leaves(arguments):  # It could change between calls without a sign.
                if not (isinstance(leaf, Hashable | slice) or is_tensor_like(leaf)):
                    raise TraceError(f"the contents of the {type(leaf).__name__} that it passes")
                if not is_graph_input(leaf):
                    reads.add(leaf, Reach.ARGUMENT)
            reads.add(self._fn)
            reads.start()
            try:
                graph = tracer.trace(self._call_python, arguments, specs)
            finally:
                flags = tracer.take_back_flags()
                reads.undo_writes()
            guard = reads.guard(tracer.captured())
        except TraceError as error:
            if not may_fall_back:
                raise
            self._warn_of(error)
            return _Entry(None)
        # Parameters on a GPU select it, even if this call's inputs come from the host.
        arrays = [*arrays, *graph.held()]
        backend = select_backend(arrays)
        device = backend.device_of(arrays)
        with backend.scope(device):
            program = Program(graph, backend, freeze=self._freeze, arenas=self._arenas)
        return _Entry(program, guard, flags, device)


def _has_moved(entry: _Entry, inputs: Arrays) -> bool:
    """Whether an input or a Parameter is on another GPU than the one that the program is for."""
    assert entry.program is not None
    held = [*inputs, *entry.program.graph.held()]
    return any(not isinstance(x, np.ndarray) and x.device.id != entry.device for x in held)


def _as_tensor_if_array(leaf: Any) -> Any:
    return as_tensor(leaf, "jit", "argument") if is_tensor_like(leaf) else leaf


def _declared_specs(owner: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[TensorSpec]:
    """A spec for each graph input: the one declared for its position or name, or else its own.

    A declaration is one spec, or a list with a spec or None for each leaf of the argument.
    """
    declared = dict(enumerate(owner._input_signature)) | getattr(owner, "_keyword_signature", {})
    check, specs = Validator("set_inputs"), []
    for key, argument in (*enumerate(args), *kwargs.items()):
        name, given = f"input {key}", list(leaves(argument))
        models = declared.get(key) or [None] * len(given)
        models = [models] if isinstance(models, TensorSpec) else models
        if len(models) != len(given):
            check.fail(name, f"of {len(models)} items, as declared", len(given))
        for model, leaf in zip(models, given, strict=True):
            if is_graph_input(leaf):
                x = as_tensor(leaf, "jit", name)
                spec = model or TensorSpec(x.shape, x.dtype)
                if spec.shape == UNKNOWN_RANK:  # Each rank gets a graph of its own.
                    spec = TensorSpec((UNKNOWN,) * x.ndim, spec.dtype)
                check.check_type_name(name, x.dtype, {spec.dtype})
                check.check_shape(name, x.shape, spec.shape)
                specs.append(spec)
    return specs


class _FollowsMode:
    _graph_reads = ("_fn",)

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn
        self.__name__ = self.__qualname__ = "transformed"  # Decorators expect a function's.

    @functools.cached_property
    def _compiled(self) -> Compiled:
        return Compiled(self._fn)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return (self._compiled if settings.mode == GRAPH_MODE else self._fn)(*args, **kwargs)

    def __get__(self, instance: object, kind: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)


def follows_mode(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, compiled whenever it is called in graph mode. It can be pickled if `fn` can."""
    return _FollowsMode(fn)


def uncompiled(value: Any) -> Any:
    """The Cell or function that `jit` was given, or else `value` itself."""
    while isinstance(value, Compiled):
        value = value._fn
    return value


def jit(
    function: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    freeze: bool = False,
    **options: Any,
) -> Any:
    """Compiles a function, a method or a Cell to a graph. Also a decorator.

    It is traced once for each signature: the shapes and dtypes of its tensors and the values of
    its other arguments. It is traced again when a variable, an attribute or an item that it reads
    has changed. Parameters are read at each call; the elements of any other tensor that it closes
    over are constants of the graph. Python's side effects happen only during the trace, except
    that `set_train` is replayed, and that setting any other attribute of a Cell or of an argument
    makes the function run in pynative mode.

    Args:
        function: What to compile.
        fullgraph: Raise TraceError where Python needs a traced value, instead of running in
            pynative mode with a warning.
        freeze: For inference. Snapshots the Parameters at the first call, folds BatchNorm into
            convolutions and packs weights once.
        options: MindSpore's `capture_mode`, `jit_level`, `dynamic` and `backend` have no effect.

    Examples:
        >>> import msops as ms
        >>> @ms.jit
        ... def square(x):
        ...     return x * x
        >>> print(square(ms.Tensor([1.0, 2.0])))
        [1. 4.]
    """
    check = Validator("jit")
    check.check_bool("fullgraph", fullgraph)
    check.check_bool("freeze", freeze)
    for name in options.keys() - {"capture_mode", "jit_level", "dynamic", "backend"}:
        raise UnsupportedError(f"the option '{name}' of 'jit'")
    if function is None:
        return functools.partial(jit, fullgraph=fullgraph, freeze=freeze)
    if not callable(function) or isinstance(function, type):
        check.fail("function", "a function, a Cell or a Primitive", repr(function), TypeError)
    return Compiled(function, fullgraph=fullgraph, freeze=freeze)
