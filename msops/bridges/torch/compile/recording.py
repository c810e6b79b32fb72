"""Runs Dynamo's graph on fake tensors, and notes for each node what msops could do in its place."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

from msops.bridges.torch.compile.calls import Call, Fake, as_constant, tensors_in
from msops.bridges.torch.compile.decompositions import decompositions
from msops.bridges.torch.compile.table import DRAWS, RULES, fitted
from msops.bridges.torch.launch import TORCH_DTYPES
from msops.common.errors import BackendError, CompileError

_COMPOSITE = torch.DispatchKey.CompositeImplicitAutograd
_DTYPES = {theirs: ours for ours, theirs in TORCH_DTYPES.items()}
_PLACEMENT = ("layout", "device", "pin_memory", "memory_format")  # The result's fake shows these.
# The functions of these modules do nothing but call ATen. Any other may have its own gradient,
# or change a mode.
_TRANSPARENT = frozenset({
    "_operator", "builtins", "einops.einops", "math", "torch", "torch._C._linalg", "torch._C._nn",
    "torch._C._special", "torch._ops.aten", "torch._ops.msops", "torch._tensor",
    "torch.functional", "torch.nn.functional",
})  # fmt: skip
_PLAIN = (torch.Tensor, bool, int, float, str, slice, torch.dtype, torch.device)
_IDLE = ("prim.device.default", "aten.detach_.default")  # `torch.tensor` calls the second.
_HIDDEN_EFFECTS = (
    "backward",
    "detach_",
    "register_hook",
    "requires_grad_",
    "retain_grad",
    "setattr",
)


class Untranslatable(Exception):
    """The whole graph must stay with PyTorch."""


@dataclass(eq=False)
class Step:
    """A node of Dynamo's graph that does something at run time.

    Attributes:
        draws: The random tensors that `calls` read, each with the function that draws it.
        reason: Why PyTorch must run it, or "" if `calls` can.
        is_barrier: Whether it may do more than `reads`, `writes` and `results` show.
    """

    node: fx.Node
    reads: list[Fake]
    results: list[Fake] = field(default_factory=list)
    writes: list[Fake] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    draws: list[tuple[Fake, Callable[[], torch.Tensor]]] = field(default_factory=list)
    reason: str = ""
    is_barrier: bool = False


@dataclass
class Recording:
    steps: list[Step]
    values: dict[fx.Node, Any]  # What each node gave, with fakes for tensors.
    inputs: list[Fake]
    outputs: list[Fake]


def _with_parameters(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    parameters = func._schema.arguments
    given = {p.name: x for p, x in zip(parameters, args, strict=False)} | kwargs
    return [(p, given.get(p.name, p.default_value)) for p in parameters]


def _for_rule(argument: Any) -> Any:
    if isinstance(argument, torch.dtype):
        return _DTYPES.get(argument, argument)
    if isinstance(argument, torch.Tensor) and not isinstance(argument, FakeTensor):
        with unset_fake_temporarily():
            return as_constant(argument)
    return argument


def _out_of_place(func: Any) -> Any:
    namespace, name, _ = str(func).split(".")
    if namespace != "aten" or not name.endswith("_"):
        return None
    packet = getattr(torch.ops.aten, name[:-1], None)
    wanted = [(p.name, p.type) for p in func._schema.arguments]
    twins = (getattr(packet, each) for each in packet.overloads()) if packet else ()
    return next(
        (f for f in twins if [(p.name, p.type) for p in f._schema.arguments] == wanted), None
    )


def _drawer(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Callable[[], Any]:
    if not isinstance(like := args[0], torch.Tensor):
        return functools.partial(func, *args, **kwargs)
    layout, dtype = (tuple(like.shape), like.stride()), like.dtype
    return lambda: func(torch.empty_strided(*layout, dtype=dtype), *args[1:], **kwargs)


class _Recorder(TorchDispatchMode):
    """Below autograd, a mode sees composite operators whole, and the casts that autocast adds."""

    def __init__(self, step: Step) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._step = step
        self._autocasts = torch.is_autocast_enabled("cpu")  # It is off inside a mode.

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, step, kwargs = str(func), self._step, kwargs or {}
        if name in _IDLE:
            return func(*args, **kwargs)
        if torch.Tag.inplace_view in func.tags or name.startswith("aten.resize_"):
            raise Untranslatable(f"{name} changes the shape of a tensor in place")
        if name in DRAWS and kwargs.get("generator") is None:
            return self._draw(func, args, kwargs)
        fault = "msops has no such operator"
        if name in RULES:
            result = func(*args, **kwargs)
            given = _with_parameters(func, args, kwargs)
            arguments = [_for_rule(x) for p, x in given if p.name not in _PLACEMENT]
            call = Call(RULES[name], arguments, list(tensors_in(result)))
            if not (fault := self._try(call)):
                return result
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE):
            with torch.autocast("cpu", enabled=self._autocasts), self:
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        if torch.Tag.nondeterministic_seeded in func.tags:
            step.is_barrier = True
        elif (twin := _out_of_place(func)) is not None:
            with self:
                self._write(args[0], twin(*args, **kwargs))
            return args[0]
        elif not func._schema.is_mutable and func in decompositions():
            with self:
                result = decompositions()[func](*args, **kwargs)
            if result is not NotImplemented:
                return result
        step.reason = step.reason or f"{name}: {fault}"
        step.is_barrier |= "batch_norm" in name  # Its schema hides a write to the statistics.
        for parameter, x in _with_parameters(func, args, kwargs):
            if parameter.alias_info and parameter.alias_info.is_write:
                step.writes += tensors_in(x)
        return func(*args, **kwargs)

    def _try(self, call: Call) -> str:
        """Keeps the call, or returns why msops cannot take it."""
        try:
            assigned = call.rehearse()
        except (BackendError, CompileError):
            raise
        except Exception as refusal:
            return str(refusal).rstrip(".") or type(refusal).__name__
        self._step.calls.append(call._replace(writes=[*call.writes, *assigned]))
        return ""

    def _write(self, target: Fake, value: Fake) -> None:
        fault = self._try(Call(fitted, [value], [target], [target]))
        self._step.reason = self._step.reason or fault

    def _draw(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Fake:
        result: Fake = func(*args, **kwargs)
        drawn = torch.empty_like(result) if func._schema.is_mutable else result
        self._step.draws.append((drawn, _drawer(func, args, kwargs)))
        if not result.is_cpu:
            self._step.reason = self._step.reason or f"{func}: it draws off the CPU"
        if drawn is not result:
            self._write(result, drawn)
        return result


def name_of(node: fx.Node) -> str:
    return getattr(node.target, "__name__", None) or str(node.target)


def _module_of(node: fx.Node) -> str:
    return "torch" if node.op == "call_method" else getattr(node.target, "__module__", None) or ""


def _is_transparent(node: fx.Node) -> bool:
    return _module_of(node) in _TRANSPARENT and name_of(node) not in _HIDDEN_EFFECTS


def _transforms(module: fx.GraphModule) -> bool:
    """Whether its tensors carry a batch axis or a tangent, which msops would drop."""
    if forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
        return True
    return any(
        "functorch" in _module_of(n) or "dual_level" in name_of(n) for n in module.graph.nodes
    )


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, _PLAIN)


class _Interpreter(fx.Interpreter):
    def __init__(self, module: fx.GraphModule, numbers: dict[fx.Node, Any]) -> None:
        super().__init__(module, garbage_collect_values=False)
        self.extra_traceback = False
        self.mode = FakeTensorMode(allow_non_fake_inputs=True)
        self.steps: list[Step] = []
        self.inputs: list[Fake] = []
        self._numbers = numbers
        self._known: set[Fake] = set()

    def run_node(self, node: fx.Node) -> Any:
        if node.op in ("placeholder", "get_attr"):
            return self._as_input(super().run_node(node))
        if node.op == "output":
            return super().run_node(node)
        if node.target == "item" and node.args[0] in self._numbers:
            return self._numbers[node.args[0]]  # type: ignore[index]
        step = Step(node, list(tensors_in(self.fetch_args_kwargs_from_env(node))))
        versions = [x._version for x in step.reads]
        value = self._run_step(step)
        step.results = list(tensors_in(value))
        step.writes += [x for x, old in zip(step.reads, versions, strict=True) if x._version != old]
        step.writes += [x for call in step.calls for x in call.writes]
        self._known.update(x for x, _ in step.draws)
        self._known.update(x for call in step.calls for x in call.results)
        if not step.reason and not (self._known.issuperset(step.results) and _is_plain(value)):
            step.reason, step.is_barrier = "msops cannot see what it does", True
        self._known.update(step.results)
        if step.reason or step.calls or step.draws:
            self.steps.append(step)
        self._check_dtypes(node, step.results)
        return value

    def _as_input(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        fake = self.mode.from_tensor(value.detach(), static_shapes=True)
        self.inputs.append(fake)
        self._known.add(fake)
        return fake

    def _run_step(self, step: Step) -> Any:
        with self.mode:
            if _is_transparent(step.node):
                with torch._C._AutoDispatchBelowAutograd(), _Recorder(step):
                    return super().run_node(step.node)
            step.reason, step.is_barrier = "it is no plain operator", True
            return super().run_node(step.node)

    def _check_dtypes(self, node: fx.Node, results: Sequence[Fake]) -> None:
        seen = tensors_in(node.meta.get("example_value"))
        if any(x.dtype is not y.dtype for x, y in zip(results, seen, strict=False)):
            raise Untranslatable(f"msops could not follow the dtype of {node.name}")


def record(module: fx.GraphModule, args: Sequence[Any], numbers: dict[fx.Node, Any]) -> Recording:
    """`numbers` has the values of the inputs that Dynamo made out of Python's numbers."""
    if _transforms(module):
        raise Untranslatable("it uses torch.func or forward-mode derivatives")
    interpreter = _Interpreter(module, numbers)
    # Leaving the block also restores the modes that the graph may have switched.
    with torch.inference_mode(False):
        try:
            outputs = list(tensors_in(interpreter.run(*args, enable_io_processing=False)))
        except (Untranslatable, BackendError, CompileError):
            raise
        except Exception as error:
            raise Untranslatable(f"it does not run on shapes alone ({error!r:.200})") from None
    return Recording(interpreter.steps, interpreter.env, interpreter.inputs, outputs)
