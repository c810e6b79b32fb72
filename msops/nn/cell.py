"""Cell: a network, or a part of one, that owns Parameters and other Cells."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, TypeVar

from msops.common.context import GRAPH_MODE, settings
from msops.common.errors import UnsupportedError
from msops.common.inert import JitConfig
from msops.common.interpreter import current
from msops.common.parameter import DEFAULT_NAME, Parameter, ParameterTuple
from msops.common.spec import TensorSpec
from msops.common.tensor import Tensor, is_tensor_like
from msops.common.tree import leaves
from msops.common.validator import Validator
from msops.common.watched import Watched
from msops.grad.custom import call_with_bprop, is_differentiating
from msops.nn import mindspore_names, state
from msops.runtime.graph.guard import is_same
from msops.runtime.graph.jit import Compiled, uncompiled
from msops.runtime.graph.trace import check_change, depend_on, note_creation
from msops.runtime.prepared import spec_of

__all__ = ["Cell"]

C = TypeVar("C", bound="Cell")


class _Parent(weakref.ref["Cell"]):
    """The Cell above. It is left out of a pickle or a copy, and set again by that Cell's own."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class Cell(Watched):
    """The base of layers and networks. Set attributes in `__init__` and compute in `construct`.

    In graph mode a call compiles `construct` once for each input signature, and again if
    something that it read has changed since.

    A method `bprop(self, *inputs, out, dout)` takes the place of `construct`'s gradient. It returns
    a tuple with one gradient for each input, or the pair of that and a dict of them by Parameter.

    Args:
        auto_prefix: Name the Parameters of a child Cell after the attribute that holds it.
        flags: Accepted for MindSpore code. It has no effect.

    Examples:
        >>> import msops as ms
        >>> class Scale(ms.nn.Cell):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.factor = ms.Parameter(2.0)
        ...     def construct(self, x):
        ...         return x * self.factor
        >>> print(Scale()(ms.Tensor([1.0, 2.0])), Scale().trainable_params()[0].name)
        [2. 4.] factor
    """

    _replayed = ("training",)
    _registries = ("_cells", "_params")
    # What comes before the paths from this Cell in its Parameters' names. None in an old pickle.
    _path_prefix: str | None = None
    _path_parent: _Parent | None = None
    _tuple_keys: Mapping[str, str] = MappingProxyType({})  # For `mindspore_names`.

    training: bool
    _cells: dict[str, Cell]
    _params: dict[str, Parameter]
    _auto_prefix: bool
    _declared_inputs: tuple[Any, ...] | None
    _input_signature: list[Any] | None
    _keyword_signature: dict[str, Any]

    def __init__(self, auto_prefix: bool = True, flags: Any = None) -> None:
        note_creation(self)
        vars(self).update(
            training=False,
            _cells={},
            _params={},
            _auto_prefix=auto_prefix,
            _path_prefix="",
            _declared_inputs=None,
            _input_signature=None,
        )

    def construct(self, *args: Any, **kwargs: Any) -> Any:
        """The computation. Call the Cell itself, not this method."""
        raise NotImplementedError(f"For '{type(self).__name__}', 'construct' must be defined.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if current.get() is not None:
            depend_on(self)
            if hasattr(type(self), "bprop") and is_differentiating():
                return self._call_with_bprop(args, kwargs)
        elif settings.mode == GRAPH_MODE:
            return self._compiled()(*args, **kwargs)
        return self.construct(*args, **kwargs)

    def _call_with_bprop(self: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        bound = inspect.signature(self.construct).bind(*args, **kwargs)
        bound.apply_defaults()
        weights = [*self.trainable_params(), *(getattr(self, "internal_params", None) or ())]
        weights = list({id(weight): weight for weight in weights}.values())
        return call_with_bprop(
            type(self).__name__, self.construct, self.bprop, weights, bound.args, bound.kwargs
        )

    @functools.cached_property  # So that a subclass may still set an attribute of this name.
    def cls_name(self) -> str:
        return type(self).__name__

    def _compiled(self) -> Compiled:
        construct = self.construct
        return construct if isinstance(construct, Compiled) else self._construct_as_graph

    @Compiled
    def _construct_as_graph(self, *args: Any, **kwargs: Any) -> Any:
        return self.construct(*args, **kwargs)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Compiles `construct` for these inputs without running it."""
        self._compiled().compile(args, kwargs)

    def __setstate__(self, state: Any) -> None:
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        vars(self).update(attributes)
        for name, value in slots.items():
            object.__setattr__(self, name, value)
        for name in self._registries:  # Or a shallow copy would share them with the original.
            if name in attributes:
                vars(self)[name] = dict(attributes[name])
        for name, cell in attributes.get("_cells", {}).items():
            if cell._path_parent is None and cell._path_prefix == f"{self._path_prefix}{name}.":
                vars(cell)["_path_parent"] = _Parent(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if "_cells" not in vars(self):
            if isinstance(value, Cell | Parameter):
                raise AttributeError(
                    f"For '{type(self).__name__}', super().__init__() must be called before "
                    f"'{name}' is set."
                )
        elif name in self._params and type(value) is Tensor:  # As in MindSpore, it is written.
            self._params[name].set_data(value)
            return
        elif name in self._params and isinstance(value, int | float):
            allowed = "a Parameter or a Tensor, as it holds a Parameter"
            Validator(type(self).__name__).fail(name, allowed, value, TypeError)
        elif name != "training":
            if name not in vars(self) or not is_same(vars(self)[name], value):
                check_change(self, name)
            self._register(name, value)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if name in vars(self) and "_cells" in vars(self):
            check_change(self, name)
            self._register(name, None)
        super().__delattr__(name)

    def _register(self, name: str, value: Any) -> None:
        """Makes `value` the member of this name, if it is a Cell or holds Parameters."""
        value = uncompiled(value)  # The Parameters of a compiled Cell belong here too.
        old = uncompiled(vars(self).get(name))
        if not isinstance(value, _MEMBERS) and not isinstance(old, _MEMBERS):
            return
        prefix = self._own_prefix()
        if not isinstance(value, Cell):
            self._cells.pop(name, None)
        for key in [key for key in self._params if key.partition(".")[0] == name]:
            if key != name or not isinstance(value, Parameter):
                del self._params[key]
        if isinstance(value, Cell):
            self._cells[name] = value
            if self._auto_prefix:
                self._name_child(name, value, prefix)
                mindspore_names.rename(value, f"{name}.")
            elif prefix:
                with mindspore_names.unchanged(value.get_parameters()):
                    self._name_child(name, value, prefix)
        for path, parameter in _held(name, value):
            self._params[path] = parameter
            own_name = mindspore_names.name_of(parameter)
            if parameter.name == DEFAULT_NAME:
                parameter.name = path
            if prefix and parameter.name != prefix + path:
                parameter._unplaced_name, parameter.name = parameter.name, prefix + path
            mindspore_names.note_member(self, path, parameter, own_name)
        if prefix or (self._auto_prefix and isinstance(old, Cell)):
            self._name_shared(name, [*_parameters(old), *(_parameters(value) if prefix else ())])

    def _own_prefix(self) -> str:
        if self._path_prefix is None:
            found = (
                p.name.removesuffix(path)
                for path, p in self.parameters_and_names()
                if p.name.endswith(f".{path}")
            )
            vars(self)["_path_prefix"] = next(found, "")
        return self._path_prefix or ""

    def _name_child(self, name: str, child: Cell, prefix: str) -> None:
        child.update_parameters_name(f"{prefix}{name}.")
        vars(child)["_path_parent"] = _Parent(self) if child._path_prefix else None
        for path, parameter in child.parameters_and_names(name) if prefix else ():
            if parameter.name == prefix + path:
                parameter._unplaced_name = path

    def _name_shared(self, name: str, parameters: list[Parameter]) -> None:
        """Gives its first path to each of these that the network also holds outside `name`."""
        root, path, seen = self, f"{name}.", {id(self)}
        while parameters and root._path_parent and (parent := root._path_parent()) is not None:
            places = [key for key, cell in parent._cells.items() if cell is root]
            if not places or id(parent) in seen:
                break
            root, path = parent, f"{places[0]}.{path}"
            seen.add(id(root))
        wanted = set(map(id, parameters))
        for first, parameter in root.parameters_and_names() if wanted else ():
            if id(parameter) in wanted and not f"{first}.".startswith(path):
                with mindspore_names.unchanged([parameter]):
                    parameter.name = root._own_prefix() + first

    def insert_child_to_cell(self, child_name: str, child_cell: Cell) -> None:
        Validator("insert_child_to_cell").check_value_type("child_cell", child_cell, Cell)
        with mindspore_names.unchanged(child_cell.get_parameters()):
            setattr(self, child_name, child_cell)

    def insert_param_to_cell(self, param_name: str, param: Parameter) -> None:
        Validator("insert_param_to_cell").check_value_type("param", param, Parameter)
        setattr(self, param_name, param)

    def update_parameters_name(self, prefix: str = "", recurse: bool = True) -> None:
        """Names each Parameter by its path from this Cell, after `prefix`, now and from now on."""
        for path, parameter in self.parameters_and_names(expand=recurse):
            parameter.name, parameter._unplaced_name = prefix + path, None
        mindspore_names.rename(self, prefix, recurse)
        for path, cell in self.cells_and_names() if recurse else [("", self)]:
            vars(cell)["_path_prefix"] = f"{prefix}{path}." if path else prefix
            for child in cell._cells.values() if recurse else ():
                vars(child)["_path_parent"] = _Parent(cell)

    def cells(self) -> list[Cell]:
        """The direct children."""
        return list(self._cells.values())

    def name_cells(self) -> dict[str, Cell]:
        return dict(self._cells)

    def cells_and_names(
        self, cells: set[int] | None = None, name_prefix: str = ""
    ) -> Iterator[tuple[str, Cell]]:
        """This Cell and all below it, each once, with its path."""
        seen = set() if cells is None else cells
        if id(self) not in seen:
            seen.add(id(self))
            yield name_prefix, self
            for name, cell in self._cells.items():
                yield from cell.cells_and_names(seen, _join(name_prefix, name))

    def parameters_and_names(
        self, name_prefix: str = "", expand: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Each Parameter once, with its path."""
        seen: set[int] = set()
        for path, cell in (
            self.cells_and_names(None, name_prefix) if expand else [(name_prefix, self)]
        ):
            for name, parameter in cell._params.items():
                if id(parameter) not in seen:
                    seen.add(id(parameter))
                    yield _join(path, name), parameter

    def get_parameters(self, expand: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.parameters_and_names(expand=expand))

    def parameters_dict(self, recurse: bool = True) -> dict[str, Parameter]:
        return {parameter.name: parameter for parameter in self.get_parameters(recurse)}

    def state_dict(
        self, *, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Parameter]:
        """The Parameters themselves, by path. One that is shared is there under each path."""
        check = Validator("state_dict")
        check.check_value_type("prefix", prefix, str)
        check.check_bool("keep_vars", keep_vars)
        entries: dict[str, Parameter] = OrderedDict() if destination is None else destination
        check.check_value_type("destination", entries, dict)
        entries.update((prefix + path, p) for path, _, p in state.every_path(self))
        return entries

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> state.IncompatibleKeys:
        """Copies tensors into the Parameters at their paths: all of them, or none.

        Returns:
            The lists `missing_keys` and `unexpected_keys`.

        Raises:
            RuntimeError: A shape does not fit, or `strict` is set and a list is not empty.
        """
        return state.load(self, state_dict, strict)

    def init_parameters_data(self, auto_parallel_mode: bool = False) -> dict[Parameter, Parameter]:
        """Accepted for MindSpore code. Parameters hold their values from the start."""
        return {parameter: parameter for parameter in self.get_parameters()}

    def set_jit_config(self, jit_config: JitConfig) -> None:
        """Accepted for MindSpore code. It has no effect."""
        Validator("set_jit_config").check_value_type("jit_config", jit_config, JitConfig)

    def trainable_params(self, recurse: bool = True) -> list[Parameter]:
        return [p for p in self.get_parameters(recurse) if p.requires_grad]

    def untrainable_params(self, recurse: bool = True) -> list[Parameter]:
        return [p for p in self.get_parameters(recurse) if not p.requires_grad]

    def set_train(self: C, mode: bool = True) -> C:
        """Switches this Cell and all below it between training and inference."""
        mode = Validator("set_train").check_bool("mode", mode)
        for _, cell in self.cells_and_names():
            cell.training = mode
        return self

    def set_grad(self: C, requires_grad: bool = True) -> C:
        """Accepted for MindSpore code. `grad` records what it needs by itself."""
        return self

    def to_float(self, dst_type: Any) -> Cell:
        raise UnsupportedError("mixed precision by 'Cell.to_float'")

    def apply(self: C, fn: Callable[[Cell], object]) -> C:
        """Calls `fn` on every Cell below this one, then on this one."""
        for cell in self.cells():
            cell.apply(fn)
        fn(self)
        return self

    def set_inputs(self, *inputs: Any, **kwargs: Any) -> None:
        """Declares the inputs, so that one graph serves every size that is given as None.

        Args:
            inputs: The arguments of `construct`, with `Tensor(shape=[None, 3], dtype=...)` for
                each tensor whose shape may change.
            kwargs: Some of the arguments, by name.
        """
        signature = inspect.signature(self.construct)
        try:
            signature.bind_partial(*inputs, **kwargs)
        except TypeError as error:
            raise ValueError(
                f"For 'set_inputs', the inputs must fit 'construct': {error}."
            ) from None
        # A call may pass by name what was declared by position, and the other way round.
        names = [n for n, p in signature.parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
        by_name = {n: _specs(x) for n, x in (*zip(names, inputs, strict=False), *kwargs.items())}
        self._declared_inputs, self._keyword_signature = (*inputs, *kwargs.values()), by_name
        self._input_signature = [*map(by_name.get, names), *map(_specs, inputs[len(names) :])]

    def get_inputs(self) -> tuple[Any, ...] | None:
        """What `set_inputs` was given."""
        return self._declared_inputs

    def extend_repr(self) -> str:
        """The text between the brackets when the Cell is printed."""
        return ""

    def __repr__(self) -> str:
        children = [
            f"({name}): {cell!r}".replace("\n", "\n  ") for name, cell in self._cells.items()
        ]
        inside = "".join(f"\n  {child}" for child in children) + "\n" * bool(children)
        return f"{type(self).__name__}({self.extend_repr()}{inside})"


_MEMBERS = (Cell, Parameter, ParameterTuple)


def _held(name: str, value: Any) -> list[tuple[str, Parameter]]:
    """The Parameters, with their paths, that an attribute gives to its Cell directly."""
    if isinstance(value, ParameterTuple):
        return [(f"{name}.{index}", parameter) for index, parameter in enumerate(value)]
    return [(name, value)] if isinstance(value, Parameter) else []


def _parameters(value: Any) -> list[Parameter]:
    if isinstance(value, Cell):
        return list(value.get_parameters())
    return [parameter for _, parameter in _held("", value)]


def _specs(argument: Any) -> list[TensorSpec | None]:
    return [
        spec_of(getattr(x, "_data", x)) if is_tensor_like(x) else None for x in leaves(argument)
    ]


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
