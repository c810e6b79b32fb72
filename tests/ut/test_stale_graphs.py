"""A graph is traced again when something that it read has changed, and only then."""

import collections
import contextvars
import copy
import dataclasses
import functools
import pickle
import types
import weakref

import numpy as np
import pytest

import msops as ms
from msops import Parameter, Tensor, nn, ops

pytestmark = pytest.mark.filterwarnings("error")
ONE = Tensor([[1.0]])
GAIN = 1.0


@pytest.fixture(autouse=True)
def reference():
    with ms.use_backend("reference"):
        yield


def times(factor):
    return nn.Dense(1, 1, float(factor), has_bias=False)


class Slotted:
    __slots__ = ("gain",)

    def __init__(self):
        self.gain = 1.0


def model(read):
    """A Cell of a class of its own, in which everything that `read` can take is 1."""

    class Base(nn.Cell):
        shared = 1.0

    class Model(Base):
        def __init__(self):
            super().__init__()
            self.gain, self._hidden, self.sizes, self.table = 1.0, 1.0, [1.0], {"a": 1.0}
            self.options = types.SimpleNamespace(inner=Slotted(), rows=[{"gain": 1.0}])
            self.layer, self.layers, self.plain = times(1), nn.CellList([times(1)]), [times(1)]
            self.weight, self.mask, self.array = Parameter(1.0), Tensor([1.0]), np.ones(1, "f")
            self.large, self.long = np.ones(1 << 19, "f"), [1.0] * 1000
            self.flags, self.queue = set(), collections.deque([1.0])
            self.traces = []

        @property
        def derived(self):
            return self._hidden

        def method(self):
            return self.gain

        def construct(self, x):
            self.traces.append(None)
            return x * read(self)

    return Model()


def chained(layers):
    return functools.reduce(lambda y, layer: layer(y), layers, ONE)


def store(holder, key):
    holder[key] = 3.0


CHANGES = {
    "attribute": (lambda m: m.gain, lambda m: setattr(m, "gain", 3.0)),
    "method": (lambda m: m.method(), lambda m: setattr(m, "gain", 3.0)),
    "replaced method": (lambda m: m.method(), lambda m: setattr(type(m), "method", lambda _: 3.0)),
    "property": (lambda m: m.derived, lambda m: setattr(m, "_hidden", 3.0)),
    "class attribute": (lambda m: m.shared, lambda m: setattr(type(m).__base__, "shared", 3.0)),
    "hidden by a subclass": (lambda m: m.shared, lambda m: setattr(type(m), "shared", 3.0)),
    "hidden by an instance": (lambda m: m.shared, lambda m: setattr(m, "shared", 3.0)),
    "new attribute": (lambda m: getattr(m, "new", 1.0), lambda m: setattr(m, "new", 3.0)),
    "computed name": (lambda m: getattr(m, "GAIN".lower()), lambda m: setattr(m, "gain", 3.0)),
    "list item": (lambda m: m.sizes[-1], lambda m: m.sizes.append(3.0)),
    "list": (lambda m: sum(m.sizes), lambda m: m.sizes.append(2.0)),
    "long list": (lambda m: max(m.long), lambda m: store(m.long, 500)),
    "dict item": (lambda m: m.table["a"], lambda m: store(m.table, "a")),
    "dict key": (lambda m: m.table.get("b", 1.0), lambda m: store(m.table, "b")),
    "set": (lambda m: 3.0 if "on" in m.flags else 1.0, lambda m: m.flags.add("on")),
    "deque": (lambda m: m.queue[0], lambda m: m.queue.appendleft(3.0)),
    "slot": (lambda m: m.options.inner.gain, lambda m: setattr(m.options.inner, "gain", 3.0)),
    "nested": (lambda m: m.options.rows[0]["gain"], lambda m: store(m.options.rows[0], "gain")),
    "layer": (lambda m: m.layer(ONE), lambda m: setattr(m, "layer", times(3))),
    "CellList": (lambda m: chained(m.layers), lambda m: m.layers.append(times(3))),
    "list of Cells": (lambda m: chained(m.plain), lambda m: m.plain.append(times(3))),
    "Parameter": (lambda m: m.weight, lambda m: setattr(m, "weight", Parameter(3.0))),
    "uncalled child": (
        lambda m: m.plain[0].weight,
        lambda m: setattr(m.plain[0], "weight", Parameter([[3.0]])),
    ),
    "trainable": (
        lambda m: 1.0 if m.layer.trainable_params() else 3.0,
        lambda m: setattr(m.layer.weight, "requires_grad", False),
    ),
    "Tensor": (lambda m: m.mask, lambda m: setattr(m, "mask", Tensor([3.0]))),
    "Tensor in place": (lambda m: m.mask, lambda m: store(m.mask, 0)),
    "array in place": (lambda m: float(m.array[0]), lambda m: store(m.array, 0)),
    "large array": (lambda m: ops.amax(m.large[::2]), lambda m: store(m.large, 10)),
    "set_train": (lambda m: 3.0 if m.layer.training else 1.0, lambda m: m.set_train()),
}
ROUTES = {
    "jit": ms.jit,
    "closure": lambda net: ms.jit(lambda x: net.construct(x)),
    "argument": lambda net: functools.partial(ms.jit(lambda net, x: net.construct(x)), net),
    "grad": lambda net: ms.jit(ms.grad(lambda x: net.construct(x))),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_takes_effect(change, route):
    read, edit = CHANGES[change]
    net = model(read)
    function = ROUTES[route](net)
    assert [function(ONE).item(), function(ONE).item(), len(net.traces)] == [1, 1, 1]
    edit(net)
    assert [function(ONE).item(), function(ONE).item(), len(net.traces)] == [3, 3, 2]


def test_what_was_not_read_may_change_freely():
    net = model(lambda m: m.table["a"] * m.gain)
    compiled = ms.jit(net)
    for step in range(3):
        compiled(ONE)
        net.epoch, net.table["step"], net.gain = step, step, float("1")
        net.sizes.append(step)
        net.layer.weight.set_data(step)
    assert len(net.traces) == 1


def test_variables_are_followed_but_not_the_elements_of_their_tensors(monkeypatch):
    scale, constant = 1.0, Tensor(1.0)
    function = ms.jit(lambda x: x * scale * GAIN * constant)
    assert function(ONE).item() == 1
    constant[...] = 7.0
    assert function(ONE).item() == 1
    constant[...], scale = 1.0, 2.0
    assert function(ONE).item() == 2
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    assert function(ONE).item() == 6


@pytest.mark.parametrize("holder", ["cache", "weak", "context", "default"])
def test_a_cell_is_found_behind_pythons_wrappers(holder):
    net, variable = model(lambda m: m.gain), contextvars.ContextVar("net")
    variable.set(net)
    source = [net]
    cached = functools.lru_cache(source.pop)
    cached()
    get = {
        "cache": cached, "weak": weakref.ref(net), "context": variable.get,
        "default": lambda net=net: net,
    }[holder]  # fmt: skip
    function = ms.jit(lambda x: x * get().method())
    function(ONE)
    net.gain = 3.0
    assert function(ONE).item() == 3


def test_attributes_pass_through_a_compiled_cell():
    net = model(lambda m: m.layer(ONE) * m._hidden * m.shared)
    compiled = ms.jit(net)
    compiled(ONE)
    compiled.layer, compiled._hidden, compiled.shared = times(2), 3.0, 5.0
    assert compiled(ONE).item() == net(ONE).item() == 30
    del compiled.shared
    assert compiled(ONE).item() == 6


def test_fields_of_arguments_are_followed():
    @dataclasses.dataclass(frozen=True)
    class Frozen:
        inner: Slotted
        power: float = dataclasses.field(compare=False)

    traces, inner = [], Slotted()
    function = ms.jit(lambda x, c: traces.append(None) or x * c.inner.gain**c.power)
    assert [function(ONE, Frozen(inner, 1)).item() for _ in range(2)] == [1, 1]
    inner.gain = 3.0
    assert [function(ONE, Frozen(inner, n)).item() for n in (1, 2)] == [3, 9]
    assert len(traces) == 3


def test_side_effects_happen_once_and_cause_no_new_trace():
    count, state, tally = 0, {"calls": 0, "again": 0, "gain": 1.0}, Slotted()

    @ms.jit
    def function(x):
        nonlocal count
        count += 1
        state["calls"] += 1
        state["again"] = state["again"] + 1
        tally.gain += 1
        return x * state["gain"]

    for x in (ONE, Tensor(1.0)) * 2:
        function(x)
    state["gain"] = 3.0
    assert (count, function(ONE).item()) == (2, 3)


def test_a_function_that_computes_with_its_own_counter_sees_it_move():
    step, table, state = 0, {"step": 0}, Slotted()

    def variable(x):
        nonlocal step
        step += 1
        return x * step

    def item(x):
        table["step"] += 1
        return x * table["step"]

    def field(x):
        state.gain = state.gain + 1
        return x * (state.gain - 1)

    for function in map(ms.jit, (variable, item, field)):
        for _ in range(2):
            step, table["step"], state.gain = 0, 0, 1.0
            assert [function(ONE).item() for _ in range(3)] == [1, 2, 3]


def test_equal_arguments_share_a_graph_only_if_their_fields_are_the_same():
    class Named:
        def __init__(self, gain):
            self.gain = gain

        def __eq__(self, other):
            return True

        def __hash__(self):
            return 0

    traces = []
    function = ms.jit(lambda x, named: traces.append(None) or x * named.gain)
    assert [function(ONE, Named(gain)).item() for gain in (2.0, 2.0, 3.0)] == [2, 2, 3]
    assert len(traces) == 2


def test_a_value_that_changes_at_every_call_is_right_with_one_warning():
    step, results = 0, []
    function = ms.jit(lambda x: x * step)
    with pytest.warns(ms.MsopsWarning, match="traced again at every call") as caught:
        while step < 70:
            results.append(function(ONE).item())
            step += 1
    assert (results, len(caught)) == (list(range(70)), 1)


def test_set_train_inside_a_function_is_replayed():
    net = model(lambda m: 3.0 if m.training else 1.0)
    train = ms.jit(lambda x: net.set_train()(x), fullgraph=True)
    test = ms.jit(lambda x: net.set_train(False)(x), fullgraph=True)
    toggle = ms.jit(lambda x: net.set_train(not net.training)(x), fullgraph=True)
    for function, training in [(train, True), (test, False), (test, False), (train, True)] * 2:
        assert (function(ONE).item(), net.layer.training) == (1 + 2 * training, training)
    assert [toggle(ONE).item() for _ in range(4)] == [1, 3, 1, 3]


def test_a_failed_trace_leaves_the_mode_as_it_was():
    net = model(lambda m: 3.0 if m.training else 1.0)
    toggle = ms.jit(lambda x: net.set_train(not net.training)(x) * x.item())
    with pytest.warns(ms.MsopsWarning):
        assert [toggle(ONE).item() for _ in range(3)] == [3, 1, 3]


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (lambda: np.random.default_rng(0), lambda m: m.source.random()),
        (lambda: iter(range(9)), lambda m: next(m.source)),
    ],
)
def test_state_that_cannot_be_seen_means_pynative_mode(make, read):
    net, twin = model(read), model(read)
    net.source, twin.source = make(), make()
    compiled = ms.jit(net)
    with pytest.warns(ms.MsopsWarning, match="the state of the") as caught:
        assert [compiled(ONE).item() for _ in range(3)] == [twin(ONE).item() for _ in range(3)]
    assert len(caught) == 1


def test_a_function_that_sets_a_field_of_its_argument_runs_each_time():
    @ms.jit
    def advance(x, state):
        state.gain += 1
        return x * state.gain

    state = Slotted()
    with pytest.warns(ms.MsopsWarning, match="attribute 'gain'"):
        assert [advance(ONE, state).item() for _ in range(3)] == [2, 3, 4]


class Slopes(nn.Cell):
    def __init__(self):
        super().__init__()
        self.layer, self.operation = times(2), ops.GradOperation()
        self.slope = ms.grad(self.layer)

    @ms.jit
    def construct(self, x):
        return self.slope(x) * self.operation(self.layer)(x)


@ms.jit
def doubled(x):
    return x * 2


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])
@pytest.mark.parametrize("compiled", [ms.jit, lambda net: net])
def test_a_copy_of_a_cell_that_has_run_is_its_own(mode, compiled, duplicate):
    net = compiled(Slopes())
    net(ONE), net.slope(ONE)
    twin = duplicate(net)
    twin.layer.weight.set_data(3)
    assert (twin(ONE).item(), net(ONE).item()) == (9, 4)


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy, copy.copy])
def test_a_copy_of_a_frozen_cell_keeps_the_snapshot(duplicate):
    frozen = ms.jit(times(2), freeze=True)
    frozen(ONE)
    frozen.weight.set_data(5)
    assert duplicate(frozen)(ONE).item() == 2
    assert duplicate(doubled) is doubled


def test_a_shallow_copy_has_its_own_children():
    net = nn.SequentialCell(times(2))
    twin = copy.copy(net)
    twin.append(times(3))
    assert (net(ONE).item(), twin(ONE).item()) == (2, 6)


def test_a_compiled_gradient_can_be_a_method():
    class Scale(Slotted):
        __slots__ = ("__dict__",)
        slope = ms.jit(ms.grad(lambda self, x: x * self.gain, 1))

    scale = Scale()
    assert scale.slope(ONE).item() == 1
    scale.gain = 3.0
    assert scale.slope(ONE).item() == 3
