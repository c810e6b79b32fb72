"""`grad`, `value_and_grad`, `GradOperation` and `vjp`: four spellings of one reverse pass."""

from __future__ import annotations

import contextlib
import copy
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from msops.common.dtype import INTEGERS, DType
from msops.common.errors import UnsupportedError
from msops.common.interpreter import Abstract
from msops.common.parameter import Parameter
from msops.common.tensor import Tensor, as_tensor, is_tensor_like, wrap
from msops.common.tree import leaves, map_leaves
from msops.common.validator import Validator
from msops.grad.tape import DIFFERENTIABLE, Tape, Tracked, filled_like, shapes_differ
from msops.runtime.dispatch import present, present_all
from msops.runtime.graph.jit import follows_mode
from msops.runtime.graph.trace import depend_on
from msops.runtime.mutation import may_overlap, preserving

_ONES: Any = object()  # The seed when none is given.


class _Pass(NamedTuple):
    output: Any
    input_gradients: tuple[Any, ...]
    weight_gradients: tuple[Tensor, ...]


def _reverse_pass(
    check: Validator,
    fn: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    positions: Sequence[int],
    weights: Sequence[Parameter],
    *,
    has_aux: bool = False,
    sens: Any = _ONES,
) -> _Pass:
    tape = Tape(weights, _discrete_carriers([args[i] for i in positions], weights, sens))
    if tape.builds_graph:
        for thing in (fn, *weights):
            depend_on(thing)

    def track(leaf: Any) -> Tracked:
        return tape.track(as_tensor(leaf, check.operator, "input to differentiate"))

    try:
        with preserving(tape.saved):
            sources = {i: map_leaves(track, args[i]) for i in positions}
            args = [map_leaves(wrap, sources[i]) if i in sources else a for i, a in enumerate(args)]
            output = tape.run(lambda: present_all(fn(*args, **kwargs)))
            if has_aux and not (isinstance(output, tuple | list) and len(output) > 1):
                check.fail("fn", "a function of several outputs when 'has_aux' is True", "one")
            seeds = _seeds(check, tape, output[0] if has_aux else output, sens)
            output = map_leaves(_on_tensors(tape.untracked), output)
            tape.backward(seeds)
            inputs = tuple(map_leaves(tape.gradient, sources[i]) for i in positions)
            gradients = inputs, tuple(tape.weight_gradient(weight) for weight in weights)
    finally:
        tape.release()
    return _Pass(output, *_with_own_memory(gradients, list(leaves(sens))))


def _discrete_carriers(inputs: list[Any], weights: Sequence[Parameter], sens: Any) -> set[DType]:
    """The integer and bool dtypes that gradients pass through. That is none, unless a seed is of
    such a dtype or nothing else is differentiated: a loss's labels and indices need no gradient."""

    def dtypes(tree: Any) -> set[DType]:
        return {as_tensor(x, "grad", "input").dtype for x in leaves(tree) if is_tensor_like(x)}

    asked = dtypes(sens)
    if not weights and (differentiated := dtypes(inputs)).isdisjoint(DIFFERENTIABLE):
        asked |= differentiated
    asked -= DIFFERENTIABLE
    return asked | INTEGERS if asked else asked


def _on_tensors(function: Callable[[Tensor], Tensor]) -> Callable[[Any], Any]:
    return lambda leaf: function(leaf) if isinstance(leaf, Tensor) else leaf


def _seeds(check: Validator, tape: Tape, output: Any, sens: Any) -> list[tuple[Tracked, Tensor]]:
    outputs = list(leaves(output))
    if not any(isinstance(y, Tensor) for y in outputs):
        kinds = ", ".join(type(y).__name__ for y in outputs)
        check.fail("output of fn", "a Tensor or a tuple of them", kinds, TypeError)
    given: list[Any] = [_ONES] * len(outputs) if sens is _ONES else list(leaves(sens))
    if len(given) != len(outputs):
        check.fail("sens", f"{len(outputs)} tensors, one for each output", len(given))
    seeds = []
    for y, seed in zip(outputs, given, strict=True):
        source = tape.source_of(y) if isinstance(y, Tensor) else None
        if source is None or y.dtype not in tape.carriers:
            continue
        if seed is _ONES or isinstance(seed, int | float):
            seeds.append((source, filled_like(y, 1 if seed is _ONES else seed)))
            continue
        dy: Any = present(as_tensor(seed, check.operator, "sens"))
        if shapes_differ(dy, y):
            check.fail("sens", f"of the output's shape {y.shape}", f"shape {dy.shape}")
        seeds.append((source, dy if dy.dtype is y.dtype else dy.astype(y.dtype)))
    return seeds


def _with_own_memory(gradients: Any, seeds: list[Any]) -> Any:
    """Bprops pass `dout` on and broadcast it, but writing to one result must change no other."""
    given = [getattr(seed, "_data", seed) for seed in seeds]
    owners: set[int] = set()

    def own(gradient: Tensor) -> Tensor:
        array = present(gradient)._data
        if isinstance(array, Abstract):  # A write would only point the Tensor elsewhere.
            return wrap(array)
        owner = id(array if array.base is None else array.base)
        is_broadcast = 0 in array.strides or (
            isinstance(array, np.ndarray) and not array.flags.writeable
        )
        is_shared = owner in owners or any(may_overlap(array, seed) for seed in given)
        owners.add(owner)
        return wrap(array.copy() if is_shared or is_broadcast else array)

    return map_leaves(own, gradients)


def _check_function(check: Validator, fn: Any) -> None:
    if not callable(fn):
        check.fail("fn", "a function, a Cell or a Primitive", type(fn).__name__, TypeError)


def _weights(check: Validator, weights: Any) -> tuple[Parameter, ...]:
    if weights is None:
        return ()
    items = weights if isinstance(weights, tuple | list) else (weights,)
    return tuple(check.check_value_type("weights", item, Parameter) for item in items)


def _value_and_gradient(
    check: Validator,
    fn: Any,
    grad_position: Any,
    weights: Any,
    has_aux: bool,
    return_ids: bool,
    sens_param: bool,
) -> Callable[..., tuple[Any, Any]]:
    _check_function(check, fn)
    check.check_bool("has_aux", has_aux)
    check.check_bool("sens_param", sens_param)
    if check.check_bool("return_ids", return_ids):
        raise UnsupportedError(f"return_ids=True in '{check.operator}'")
    if grad_position is None and weights is None:
        check.fail("grad_position", "given when 'weights' is None", None)
    listed = grad_position if isinstance(grad_position, tuple) else (grad_position,)
    positions = None
    if grad_position is not None:
        positions = tuple(check.check_int("grad_position", p, 0) for p in listed)
    if weights is not None and not isinstance(weights, Parameter):
        weights = _weights(check, weights)
    return functools.partial(_run, check, fn, positions, weights, has_aux, sens_param)


def _take_sens(check: Validator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """The other positional arguments, and the seed: `sens=`, or else the last of them."""
    if "sens" in kwargs:
        return args, kwargs.pop("sens")
    if not args:
        check.fail("sens", "the last argument", "no arguments", TypeError)
    return args[:-1], args[-1]


def _run(
    check: Validator,
    fn: Callable[..., Any],
    positions: tuple[int, ...] | None,
    weights: Parameter | tuple[Parameter, ...] | None,
    has_aux: bool,
    sens_param: bool,
    /,
    *args: Any,
    **kwargs: Any,
) -> tuple[Any, Any]:
    args, sens = _take_sens(check, args, kwargs) if sens_param else (args, _ONES)
    if positions and max(positions) >= len(args):
        allowed = f"below the number of positional arguments, {len(args)}"
        check.fail("grad_position", allowed, positions[0] if len(positions) == 1 else positions)
    parameters = (weights,) if isinstance(weights, Parameter) else weights or ()
    result = _reverse_pass(
        check, fn, args, kwargs, positions or (), parameters, has_aux=has_aux, sens=sens
    )
    of_inputs: Any = result.input_gradients
    of_weights: Any = result.weight_gradients
    of_inputs = of_inputs[0] if positions and len(positions) == 1 else of_inputs
    of_weights = of_weights[0] if isinstance(weights, Parameter) else of_weights
    if weights is None:
        return result.output, of_inputs
    return result.output, of_weights if positions is None else (of_inputs, of_weights)


def _without_value(run: Callable[..., Any], has_aux: bool, /, *args: Any, **kwargs: Any) -> Any:
    output, result = run(*args, **kwargs)
    return (result, tuple(output[1:])) if has_aux else result


def value_and_grad(
    fn: Callable[..., Any],
    grad_position: int | tuple[int, ...] | None = 0,
    weights: Any = None,
    has_aux: bool = False,
    return_ids: bool = False,
    sens_param: bool = False,
) -> Callable[..., Any]:
    """Makes a function that returns `fn`'s output and its gradient. The arguments are `grad`'s.

    Examples:
        >>> import msops as ms
        >>> value, gradient = ms.value_and_grad(lambda x: x * x)(ms.Tensor(3.0))
        >>> print(value, gradient)
        9.0 6.0
    """
    check = Validator("value_and_grad")
    return follows_mode(
        _value_and_gradient(check, fn, grad_position, weights, has_aux, return_ids, sens_param)
    )


def grad(
    fn: Callable[..., Any],
    grad_position: int | tuple[int, ...] | None = 0,
    weights: Any = None,
    has_aux: bool = False,
    return_ids: bool = False,
    sens_param: bool = False,
) -> Callable[..., Any]:
    """Makes a function that returns the gradient of the sum of `fn`'s outputs.

    Args:
        fn: A function, a Cell or a Primitive.
        grad_position: Which positional arguments to differentiate, or None for none.
        weights: A Parameter or several, to differentiate too. With both kinds asked for, the
            result is the pair (input gradients, weight gradients).
        has_aux: Differentiate only the first output, and return (gradient, other outputs).
        return_ids: Must be False.
        sens_param: The gradient function takes the output's gradient as its last argument, or as
            `sens=`. Otherwise that is all ones.

    Examples:
        >>> import msops as ms
        >>> print(ms.grad(lambda x: x * x)(ms.Tensor([1.0, 2.0])))
        [2. 4.]
    """
    run = _value_and_gradient(
        Validator("grad"), fn, grad_position, weights, has_aux, return_ids, sens_param
    )
    return follows_mode(functools.partial(_without_value, run, has_aux))


class GradOperation:
    """Makes gradient functions: `GradOperation(...)(fn, weights)(*inputs)`.

    With no option set, the result is the gradient for the first input.

    Args:
        get_all: Return a tuple with the gradient for every tensor input.
        get_by_list: Return the gradients for `weights`, by default a Cell's trainable Parameters.
            With `get_all`, return both as a pair.
        sens_param: The gradient function takes the output's gradient as its last argument, or as
            `sens=`. Otherwise that is all ones.

    Examples:
        >>> import msops as ms
        >>> x, y = ms.Tensor(2.0), ms.Tensor(5.0)
        >>> print(*ms.ops.GradOperation(get_all=True)(lambda a, b: a * b)(x, y))
        5.0 2.0
    """

    _graph_reads = ("get_all", "get_by_list", "sens_param")

    def __init__(
        self, get_all: bool = False, get_by_list: bool = False, sens_param: bool = False
    ) -> None:
        check = Validator("GradOperation")
        self.get_all = check.check_bool("get_all", get_all)
        self.get_by_list = check.check_bool("get_by_list", get_by_list)
        self.sens_param = check.check_bool("sens_param", sens_param)
        self._last: tuple[Any, Any, Callable[..., Any]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None}

    def __call__(self, fn: Callable[..., Any], weights: Any = None) -> Callable[..., Any]:
        check, last = Validator("GradOperation"), self._last
        _check_function(check, fn)
        if weights is None and self.get_by_list and hasattr(fn, "trainable_params"):
            weights = fn.trainable_params()
        # MindSpore code asks for the function again at every step; keep its compiled graphs.
        key = isinstance(weights, Parameter), [id(weight) for weight in _weights(check, weights)]
        if last is None or last[0] is not fn or last[1] != key:
            function = follows_mode(functools.partial(self._gradients, fn, weights))
            last = self._last = fn, key, function
        return last[2]

    def _gradients(self, fn: Callable[..., Any], weights: Any, /, *args: Any, **kwargs: Any) -> Any:
        check = Validator("GradOperation")
        args, sens = _take_sens(check, args, kwargs) if self.sens_param else (args, _ONES)
        positions = [i for i, arg in enumerate(args) if _holds_only_tensors(arg)]
        if not self.get_all:
            positions = [] if self.get_by_list else positions[:1]
        parameters = _weights(check, weights) if self.get_by_list else ()
        _, of_inputs, listed = _reverse_pass(
            check, fn, args, kwargs, positions, parameters, sens=sens
        )
        of_weights = listed[0] if listed and isinstance(weights, Parameter) else listed
        if self.get_by_list:
            return (of_inputs, of_weights) if self.get_all else of_weights
        return of_inputs[0] if of_inputs and not self.get_all else of_inputs


def _holds_only_tensors(argument: Any) -> bool:
    items = list(leaves(argument))
    return bool(items) and all(map(is_tensor_like, items))


class _PullBack:
    """Runs `fn` under a tape, which it keeps for as long as it can be called."""

    def __init__(
        self, fn: Callable[..., Any], inputs: Sequence[Any], weights: Any, has_aux: bool
    ) -> None:
        check = self._check = Validator("vjp")
        self._weights = (
            weights if isinstance(weights, Parameter | None) else _weights(check, weights)
        )
        tape = self._tape = Tape(_weights(check, self._weights))
        for thing in (fn, *_weights(check, self._weights)):
            depend_on(thing)
        lifetime = contextlib.ExitStack()
        weakref.finalize(self, lifetime.close)
        lifetime.callback(tape.release)
        lifetime.enter_context(preserving(tape.saved))
        self._sources = map_leaves(lambda x: tape.track(as_tensor(x, "vjp", "inputs")), inputs)
        output = tape.run(lambda: present_all(fn(*map_leaves(wrap, self._sources))))
        if has_aux and not (isinstance(output, tuple | list) and len(output) > 1):
            check.fail("fn", "a function of several outputs when 'has_aux' is True", "one")
        self._followed = output[0] if has_aux else output
        self.output = map_leaves(_on_tensors(tape.untracked), output)

    def __call__(self, *cotangents: Any) -> Any:
        tape = copy.copy(self._tape)  # `backward` uses up what it is given.
        tape._entries, tape._gradients = list(tape._entries), {}
        tape.backward(_seeds(self._check, self._tape, self._followed, cotangents))
        gradients = map_leaves(tape.gradient, self._sources)
        if self._weights is not None:
            gradients = gradients, map_leaves(tape.weight_gradient, self._weights)
        return _with_own_memory(gradients, list(leaves(cotangents)))


def vjp(fn: Callable[..., Any], *inputs: Any, weights: Any = None, has_aux: bool = False) -> Any:
    """Runs `fn` once, and returns its output and a function that pulls gradients back through it.

    That function takes one gradient for each output, and may be called any number of times. It
    returns a tuple with the gradient for each input.

    Args:
        fn: A function, a Cell or a Primitive.
        inputs: Its arguments, all tensors.
        weights: A Parameter or several, to differentiate too. The function then returns the pair
            (input gradients, weight gradients).
        has_aux: Differentiate only the first output. The others are a third result.

    Examples:
        >>> import msops as ms
        >>> y, pull_back = ms.vjp(lambda x: x * x, ms.Tensor([1.0, 2.0]))
        >>> print(y, *pull_back(ms.Tensor([1.0, 10.0])))
        [1. 4.] [ 2. 40.]
    """
    check = Validator("vjp")
    _check_function(check, fn)
    pull_back = _PullBack(fn, inputs, weights, check.check_bool("has_aux", has_aux))
    if not has_aux:
        return pull_back.output, pull_back
    output, *others = pull_back.output
    return output, pull_back, others[0] if len(others) == 1 else tuple(others)
