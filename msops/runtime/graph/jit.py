"""`jit`: compiles a function once for each input signature."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from msops.common import registry
from msops.common.cache import BoundedCache
from msops.common.context import GRAPH_MODE, settings
from msops.common.errors import TraceError, UnsupportedError, warn
from msops.common.interpreter import current, is_tracing
from msops.common.parameter import Parameter
from msops.common.spec import UNKNOWN, Array, Arrays, TensorSpec
from msops.common.tensor import UNKNOWN_RANK, Placeholder, Tensor, as_tensor, is_tensor_like
from msops.common.tree import fingerprint, leaves, map_leaves
from msops.common.validator import Validator
from msops.kernels.backend import select_backend
from msops.runtime.dispatch import present
from msops.runtime.graph.arena import Arenas
from msops.runtime.graph.program import Program
from msops.runtime.graph.trace import Freezer, Stateful, Tracer, depend_on, is_graph_input

SIGNATURES_KEPT = 32
STATES_KEPT = 3  # For each signature: enough to go back and forth between training and testing.
_CONSTRUCTS = ("construct", "_construct_as_graph")  # What `set_inputs` speaks of.

_overrides: list[None] = []  # Its length tells graphs that a kernel or rule has been replaced.
registry.on_override.append(lambda: _overrides.append(None))


class _Entry(NamedTuple):
    program: Program | None  # None if the function has to run in pynative mode.
    states: list[tuple[Stateful, Hashable]]

    def is_current(self) -> bool:
        return all(owner._graph_state() == state for owner, state in self.states)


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
    if isinstance(value, int | float | complex | str):
        return type(value).__name__, repr(value)
    if isinstance(value, Parameter) or not isinstance(value, Hashable):
        return _ByIdentity(value)
    return type(value), value


class _BoundMethods(dict["Compiled", "Compiled"]):
    """One instance's compiled methods. A copy of the instance starts with none."""

    def __init__(self, instance: object = None) -> None:
        super().__init__()
        self.instance = instance

    def __reduce__(self) -> tuple[Any, ...]:
        return _BoundMethods, ()


class Compiled:
    """A function with its graphs. Inside another transformation it is simply called.

    `owner` is the Cell, if any, whose state and `set_inputs` apply.
    """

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
        """A compiled Cell still offers `set_train`, `trainable_params` and the rest."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._fn, name)

    def _call_python(self, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            for value in (self._owner, *leaves((args, kwargs))):
                depend_on(value)
        if not self._freeze:
            return self._fn(*args, **kwargs)
        freezer = Freezer(self._snapshot)
        return freezer.run(lambda: map_leaves(freezer.export, self._fn(*args, **kwargs)))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if current.get() is not None:
            return self._call_python(*args, **kwargs)
        program, inputs, device = self.compile(args, kwargs, may_fall_back=not self._fullgraph)
        if program is None:
            args, kwargs = map_leaves(_as_tensor_if_array, (args, kwargs))
            return self._call_python(*args, **kwargs)
        arrays = [x._array() for x in inputs]
        if not program.backend.on_device:
            return program.run(arrays)
        with program.backend.scope(device):
            return program.run(arrays)

    def compile(
        self, args: Sequence[Any], kwargs: dict[str, Any], *, may_fall_back: bool = False
    ) -> tuple[Program | None, list[Tensor], int | None]:
        """The program for a call, with its tensor inputs and its device."""
        inputs: list[Tensor] = []

        def describe(leaf: Any) -> Hashable:
            if not is_graph_input(leaf):
                return _constant_key(leaf)
            inputs.append(present(as_tensor(leaf, "jit", "argument")))
            return None

        structure = fingerprint(describe, (args, kwargs) if kwargs else args)
        specs = [TensorSpec(x.shape, x.dtype) for x in inputs]
        if (
            self._takes_declared_inputs
            and getattr(self._owner, "_input_signature", None) is not None
        ):
            specs = _declared_specs(self._owner, args, kwargs)
        arrays = [x._data for x in inputs if not isinstance(x._data, Placeholder)]
        backend = select_backend(arrays)
        device = backend.device_of(arrays)
        key = (structure, backend, device, len(_overrides), *specs)
        entries = self._entries.get(key, [])
        for entry in entries:
            if entry.is_current() and (may_fall_back or entry.program):
                return entry.program, inputs, device
        with backend.scope(device):
            entry = self._trace((args, kwargs), specs, arrays, may_fall_back)
        self._entries.put(key, [entry, *entries][:STATES_KEPT])
        return entry.program, inputs, device

    def _trace(
        self,
        arguments: Any,
        specs: list[TensorSpec],
        arrays: Arrays,
        may_fall_back: bool,
    ) -> _Entry:
        tracer = Tracer()
        try:
            for leaf in leaves(arguments):  # It could change between calls without a sign.
                if not (isinstance(leaf, Hashable | slice) or is_tensor_like(leaf)):
                    raise TraceError(f"the contents of the {type(leaf).__name__} that it passes")
            graph = tracer.trace(self._call_python, arguments, specs)
        except TraceError as error:
            if not may_fall_back:
                raise
            if error.location not in self._warned:
                self._warned.add(error.location)
                warn(f"{error}, so this function runs in pynative mode.")
            return _Entry(None, [])
        # Parameters on a GPU select it, even if this call's inputs come from the host.
        backend = select_backend([*arrays, *(p._data for p in graph.parameters.values())])
        states = [(owner, owner._graph_state()) for owner in tracer.owners.values()]
        return _Entry(Program(graph, backend, freeze=self._freeze, arenas=self._arenas), states)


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


def follows_mode(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, compiled whenever it is called in graph mode."""
    compiled = functools.cache(lambda: Compiled(fn))

    def run(*args: Any, **kwargs: Any) -> Any:
        return (compiled() if settings.mode == GRAPH_MODE else fn)(*args, **kwargs)

    return run


def jit(
    function: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    freeze: bool = False,
    **options: Any,
) -> Any:
    """Compiles a function, a method or a Cell to a graph. Also a decorator.

    It is traced once for each signature: the shapes and dtypes of its tensors and the values of
    its other arguments. Parameters are read at each call; any other tensor that it closes over
    is a constant of the graph. Python's side effects happen only during the trace, except that
    setting an attribute of a Cell makes the function run in pynative mode.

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
