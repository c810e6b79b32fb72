import copy
import functools
import gc
import inspect
import itertools
import random
import tracemalloc
import types
import warnings

import numpy as np
import pytest

import msops as ms
from msops import Parameter, Tensor, nn, ops
from msops.runtime.graph.arena import Lifetime, plan_offsets, plan_offsets_around
from msops.runtime.graph.program import PLANS_KEPT
from tests.ut.probe import Probe, events

rng = np.random.default_rng(0)


def normal(*shape):
    return Tensor(rng.standard_normal(shape), ms.float32)


def names(plan):
    return [step.op.name for step in plan.steps]


@pytest.fixture
def graph_mode():
    ms.set_context(mode=ms.GRAPH_MODE)
    yield
    ms.set_context(mode=ms.PYNATIVE_MODE)


class Wrapped(nn.Cell):
    def __init__(self, fn):
        super().__init__()
        self.fn, self.traces = fn, []

    def construct(self, *args):
        self.traces.append(None)
        return self.fn(*args)


def test_a_replay_only_launches():
    fn = ms.jit(Probe())
    events.clear()
    fn(normal(3))
    assert events == ["infer", "infer", "init", "resize", "launch"]
    events.clear()
    fn(normal(3))
    assert events == ["launch"]


def test_signature_tells_shapes_dtypes_and_python_values_apart():
    net = Wrapped(lambda x, k: x * k)
    fn, x = ms.jit(net), Tensor([1, 2])
    results = [fn(x, 1), fn(x, 1.0), fn(x, True), fn(Tensor([1]), 1), fn(Tensor([1.0, 2.0]), 1)]
    assert len(net.traces) == 5
    assert [y.dtype for y in results[:2]] == [ms.int64, ms.float32]
    assert fn(Tensor([3, 4]), 1).tolist() == [3, 4]
    assert len(net.traces) == 5


def test_results_are_never_overwritten_or_shared():
    weight = Parameter([1.0, 2.0])

    @ms.jit
    def fn(x):
        y = (x + weight).reshape(2, 1)
        return {"y": y, "again": y, "input": x, "weight": weight, "constant": ops.ones(2), "n": 3}

    x = Tensor([1.0, 1.0])
    first = fn(x)
    for name in ("again", "input", "weight", "constant"):
        first[name].asnumpy()[...] = -1
    second = fn(x * 2)
    assert first["y"].tolist() == [[2], [3]]
    assert (second["y"].tolist(), second["constant"].tolist()) == ([[3], [4]], [1, 1])
    assert (x.tolist(), weight.tolist(), second["n"]) == ([1, 1], [1, 2], 3)


def test_parameters_are_read_and_written_at_each_replay():
    a, b = Parameter([1.0]), Parameter([10.0])

    @ms.jit(fullgraph=True)
    def step():
        old = a.value()
        ops.assign(a, b)
        ops.assign(b, old)
        return a - b

    assert [step().item(), step().item()] == [9, -9]
    a.asnumpy()[0] = 4
    assert step().item() == 6
    assert (a.item(), b.item()) == (10, 4)


def test_a_failed_replay_changes_no_parameter():
    count = Parameter([0.0])

    @ms.jit
    def step(index):
        ops.assign(count, count + 1)
        return ops.gather(count, index, 0)

    with pytest.raises(RuntimeError, match="should be in the range"):
        step(Tensor([5]))
    assert count.item() == 0


def test_dead_code_goes_and_constants_fold():
    def fn(x):
        Probe()(x)
        return x * (ops.ones(3) + 1)

    assert names(ms.explain(fn, normal(3))) == ["Mul"]
    assert ms.jit(fn)(Tensor([1.0, 2.0, 3.0])).tolist() == [2, 4, 6]


def test_bias_residual_and_relu_fuse_into_the_convolution(backend):
    x, w, b = normal(2, 4, 5, 5), normal(4, 4, 3, 3), normal(4)

    def block(x, w, b):
        return ops.relu(x * 2 + ops.BiasAdd()(ops.conv2d(x, w, pad_mode="same"), b))

    plan = ms.explain(block, x, w, b)
    assert names(plan) == ["Mul", "Conv2D"]
    assert plan.steps[1].op.attrs["epilogue"] == ("bias", "residual", "relu")
    assert f"on {backend}" in str(plan)
    assert bool(plan.source) == (backend != "reference")
    np.testing.assert_allclose(ms.jit(block)(x, w, b), block(x, w, b), atol=1e-5)


@pytest.mark.parametrize(
    "tail",
    [
        lambda y: (ops.relu(y), y),
        lambda y: (y + y,),
        lambda y: (y + ops.ones((1, 4, 1, 1)),),
        lambda y: (ops.BiasAdd("NHWC")(y, Tensor([1.0, 2.0, 3.0, 4.0])),),
    ],
)
def test_what_must_not_fuse_stays_apart(tail):
    x, w = normal(1, 4, 4, 4), normal(4, 4, 1, 1)

    def fn(x, w):
        return tail(ops.conv2d(x, w))

    assert ms.explain(fn, x, w).steps[0].op.attrs["epilogue"] == ()
    np.testing.assert_array_equal(ms.jit(fn)(x, w), fn(x, w))


class Block(nn.Cell):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 8, 3, has_bias=True), nn.Conv2d(8, 8, 3)
        self.norm1, self.norm2 = nn.BatchNorm2d(8), nn.BatchNorm2d(8)
        for parameter in (*self.norm1.get_parameters(), *self.norm2.get_parameters()):
            parameter.set_data(Tensor(rng.uniform(0.5, 2, 8)))

    def construct(self, x):
        y = ops.max_pool2d(ops.relu(self.norm1(self.first(x))), 2)
        return ops.relu(self.norm2(self.second(y)) + y)


def test_freezing_folds_batch_norm_and_keeps_a_snapshot(backend):
    net, x, other = Block(), normal(2, 3, 8, 6), normal(1, 3, 4, 4)
    expected, expected_other = net(x), net(other)
    frozen = ms.jit(net, freeze=True)
    launched = [name for name in names(ms.explain(frozen, x)) if name != "Transpose"]
    assert launched == ["Conv2D", "MaxPool", "Conv2D"]
    net.first.weight.set_data(0)
    np.testing.assert_allclose(frozen(x), expected, atol=1e-5)
    np.testing.assert_allclose(frozen(other), expected_other, atol=1e-5)


def test_freezing_refuses_training():
    with pytest.raises(RuntimeError, match=r"freeze=True cannot update the Parameter 'norm1\."):
        ms.jit(Block().set_train(), freeze=True)(normal(2, 3, 4, 4))


def test_intermediates_share_the_arena():
    def chain(x):
        for _ in range(20):
            x = ops.softmax(x)
        return x

    assert ms.explain(chain, normal(1024)).arena_size == 2 * 4096


def random_lifetimes():
    pick = random.Random(0)
    spans = [sorted(pick.choices(range(30), k=2)) for _ in range(80)]
    return [Lifetime(pick.randrange(1, 1000), *span) for span in spans]


def test_buffers_alive_together_never_overlap():
    buffers = random_lifetimes()
    assert_apart(buffers, *plan_offsets(buffers))


@pytest.mark.parametrize("pause", [0, 2, 15, 27, 30])
def test_what_lasts_over_a_pause_lies_below_a_boundary_that_nothing_crosses(pause):
    buffers = random_lifetimes()
    offsets, boundary, size = plan_offsets_around(pause, buffers)
    assert_apart(buffers, offsets, size)
    for buffer, offset in zip(buffers, offsets, strict=True):
        lasts = buffer.first < pause <= buffer.last
        assert offset + buffer.size <= (boundary if lasts or offset < boundary else size)
    assert (boundary == 0) == (pause in (0, 30))


def assert_apart(buffers, offsets, size):
    for step in range(30):
        owners = np.zeros(size, int)
        for buffer, offset in zip(buffers, offsets, strict=True):
            owners[offset : offset + buffer.size] += buffer.first <= step <= buffer.last
        assert owners.max() <= 1
    assert all(offset % 64 == 0 for offset in offsets)


def test_control_flow_falls_back_with_one_warning_at_the_users_line():
    def fn(x):
        return x if x.sum() > 0 else -x

    line = inspect.getsourcelines(fn)[1] + 1
    compiled = ms.jit(fn)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [compiled(Tensor(v)).tolist() for v in ([1.0], [-2.0], [-1.0, -3.0])]
    assert results == [[1], [2], [1, 3]]
    assert len(caught) == 1
    assert f"test_graph.py:{line} needs the value" in str(caught[0].message)
    with pytest.raises(ms.TraceError, match=f"test_graph.py:{line}"):
        ms.jit(fn, fullgraph=True)(Tensor([1.0]))


def test_what_a_replay_could_not_repeat_falls_back():
    weight, outside, argument = Parameter([1.0]), Tensor([0.0]), Tensor([0.0])

    def write_outside(x):
        outside[0] = x[0]

    def write_argument(x):
        x[0] = 7.0

    with pytest.warns(ms.MsopsWarning, match="value of the Parameter"):
        assert ms.jit(lambda x: x * weight.item())(Tensor([3.0])).item() == 3
    with pytest.warns(ms.MsopsWarning):
        ms.jit(write_outside)(Tensor([5.0]))
    with pytest.warns(ms.MsopsWarning):
        ms.jit(write_argument)(argument)
    assert (outside.item(), argument.item()) == (5, 7)


def test_a_cell_recompiles_when_its_state_changes(graph_mode):
    class Inner(nn.Cell):
        factor = 2

        def construct(self, x):
            return x * (self.factor if self.training else 1)

    inner, x = Inner(), Tensor([1.0])
    net = Wrapped(inner)
    assert [net.set_train(mode)(x).item() for mode in (True, False, True, False)] == [2, 1, 2, 1]
    assert len(net.traces) == 2
    inner.factor = 5
    assert net.set_train()(x).item() == 5


def test_a_copied_cell_has_its_own_graphs(graph_mode):
    net, x = nn.Dense(2, 1), Tensor([[1.0, 1.0]])
    before = net(x).item()
    twin = copy.deepcopy(net)
    for parameter in twin.get_parameters():
        parameter.set_data(1)
    assert (twin(x).item(), net(x).item()) == (3, before)


def test_dynamic_shapes_compile_once_and_release_old_plans(graph_mode):
    net = Wrapped(lambda x: (Probe()(x).reshape(x.shape[0], -1) / x.shape[0], x.shape))
    net.set_inputs(Tensor(shape=[None, 2, None], dtype=ms.float32))
    gc.collect()
    events.clear()
    for n in range(1, 11):
        x = normal(n, 2, 3)
        y, shape = net(x)
        np.testing.assert_allclose(y, x.asnumpy().reshape(n, 6) / n, rtol=1e-6)
        assert shape == (n, 2, 3)
    assert len(net.traces) == 1
    assert (events.count("resize"), events.count("reset_resource")) == (10, 10 - PLANS_KEPT)
    with pytest.raises(ValueError, match=r"'input 0' must be of shape \(-1, 2, -1\)"):
        net(normal(1, 3, 3))
    with pytest.raises(TypeError, match="Float32, but got Float64"):
        net(np.zeros((1, 2, 3)))


def test_gradients_with_dynamic_shapes_and_rank(graph_mode):
    w = normal(3, 2, 3, 3)
    gradient = ms.grad(lambda x: ops.max_pool2d(ops.relu(ops.conv2d(x, w)), 2).mean())
    net = Wrapped(gradient)
    net.set_inputs(Tensor(shape=None, dtype=ms.float32))
    for shape in [(1, 2, 6, 6), (3, 2, 5, 8)]:
        x = normal(*shape)
        np.testing.assert_allclose(net(x), gradient(x), atol=1e-6)
    assert len(net.traces) == 1


def test_values_decide_shapes_inside_a_graph(backend):
    @ms.jit(fullgraph=True)
    def fn(x, index, length):
        picked = ops.gather(x, ops.Unique()(index)[0], 0)
        return picked.mean(), ops.bartlett_window(length + 1, periodic=False) * picked.sum()

    x = Tensor([1.0, 2.0, 4.0])
    mean, window = fn(x, Tensor([0, 0, 2]), Tensor(2))
    assert (mean.item(), window.tolist()) == (2.5, [0, 5, 0])
    mean, window = fn(x, Tensor([1, 1, 1]), Tensor(4))
    assert (mean.item(), window.tolist()) == (2, [0, 1, 2, 1, 0])
    assert "planned at run time" in str(ms.explain(fn, x, Tensor([1, 1, 1]), Tensor(4)))


@pytest.mark.parametrize("count", [1400, pytest.param(10_000, marks=pytest.mark.slow)])
def test_memory_stays_flat_over_many_shapes(graph_mode, count):
    weight = normal(2, 1, 3, 3)
    net = Wrapped(lambda x: ops.max_pool2d(ops.conv2d(x, weight), 2))
    net.set_inputs(Tensor(shape=[1, 1, None, None], dtype=ms.float32))
    shapes = [(1, 1, h, w) for h in range(4, 104) for w in range(4, 104)]
    random.Random(0).shuffle(shapes)

    def small_objects_after(shapes):
        for shape in shapes:
            net(np.zeros(shape, np.float32))
        gc.collect()
        # Array buffers are left out: they sit in a pool with a bound of its own.
        python_only = tracemalloc.DomainFilter(True, 0)
        return sum(t.size for t in tracemalloc.take_snapshot().filter_traces([python_only]).traces)

    for size in range(4, 104):  # Loads the kernel variant for each width.
        net(np.zeros((1, 1, size, size), np.float32))
    tracemalloc.start()
    try:
        cuts = [0, *np.linspace(400, count, 6, dtype=int)]
        sizes = [small_objects_after(shapes[start:end]) for start, end in itertools.pairwise(cuts)]
    finally:
        tracemalloc.stop()
    # A leak shows in every stretch, and a kernel variant that is loaded once in only one.
    assert np.median(np.diff(sizes)) < 20_000


def test_a_cell_recompiles_when_a_child_that_it_never_calls_changes(graph_mode):
    layers = nn.CellList([Wrapped(ops.neg)])
    net = Wrapped(lambda x: functools.reduce(lambda y, layer: layer(y), net.layers, x))
    net.layers = layers
    assert net(Tensor(2.0)).item() == -2
    layers.append(Wrapped(ops.square))
    assert net(Tensor(2.0)).item() == 4


@pytest.mark.parametrize("transform", [ms.jit, ms.grad, ms.vmap])
def test_a_method_recompiles_when_its_cell_changes(graph_mode, transform):
    class Net(nn.Cell):
        def scaled(self, x):
            return x * (2 if self.training else 3)

    net = Net()
    fn = transform(net.scaled)
    assert fn(Tensor([1.0])).item() == 3
    net.set_train()
    assert fn(Tensor([1.0])).item() == 2


def test_set_inputs_goes_by_argument(graph_mode):
    traces = []

    class Net(nn.Cell):
        def construct(self, x, y):
            traces.append(None)
            return x.sum() + y.sum()

        @ms.jit
        def negated(self, x):
            return -x

    net, weight = Net(), Parameter([1.0])
    rows, vector = (Tensor(shape=shape, dtype=ms.float32) for shape in ([None, 2], [None]))
    net.set_inputs(rows, y=vector)
    assert [net(y=ops.ones(n), x=ops.ones((n, 2))).item() for n in (1, 2)] == [3, 6]
    assert [net(ops.ones((n, 2)), weight).item() for n in (1, 2)] == [3, 5]
    assert len(traces) == 2
    assert net.negated(Tensor(1)).item() == -1
    with pytest.raises(ValueError, match="must fit 'construct'"):
        net.set_inputs(z=vector)


def test_a_residual_fuses_under_a_dynamic_batch_unless_it_might_broadcast():
    w, image = normal(2, 2, 1, 1), Tensor(shape=[None, 2, 3, 3], dtype=ms.float32)

    def block(x, other):
        y = ops.conv2d(x, w) + x
        return ops.conv2d(ops.conv2d(y, w) + y, w) + other

    net = Wrapped(block)
    net.set_inputs(image, image)
    steps = [step for step in ms.explain(net, image, image).steps if step.op.name != "Transpose"]
    epilogues = [step.op.attrs.get("epilogue") for step in steps]
    assert epilogues == [("residual",), ("residual",), (), None]
    x, other = normal(3, 2, 3, 3), normal(1, 2, 3, 3)
    np.testing.assert_allclose(ms.jit(net)(x, other), block(x, other), atol=1e-5)


def test_formulas_over_unknown_sizes_keep_pythons_types():
    def fn(x):
        rows, columns = x.shape
        return x * (6 // (columns - x[0].shape[0] + rows)), x * rows**-1, x * (rows * np.int64(2))

    net, x = Wrapped(fn), ops.ones((2, 1), ms.int32)
    net.set_inputs(Tensor(shape=[None, None], dtype=ms.int32))
    results = ms.jit(net, fullgraph=True)(x)
    assert [y[0].item() for y in results] == [3, 0.5, 4]
    assert [y.dtype for y in results] == [ms.int32, ms.float32, ms.int32]


def test_setting_an_attribute_falls_back_unless_the_cell_is_new(graph_mode):
    class Total(nn.Cell):
        total = 0

        def construct(self, x):
            self.total = self.total + nn.SequentialCell(nn.ReLU(), nn.Flatten())(x)
            return self.total

    net = Total()
    with pytest.warns(ms.MsopsWarning, match="attribute 'total'"):
        assert [net(Tensor([[1.0]])).item() for _ in range(3)] == [1, 2, 3]


def test_objects_that_may_hide_tensors_fall_back():
    box = types.SimpleNamespace(y=Tensor(1.0))
    doubled = ms.jit(lambda box: box.y * 2)
    with pytest.warns(ms.MsopsWarning, match="SimpleNamespace that it passes"):
        assert doubled(box).item() == 2
    box.y = Tensor(5.0)
    assert doubled(box).item() == 10
    with pytest.warns(ms.MsopsWarning, match="SimpleNamespace that it returns"):
        assert ms.jit(lambda x: types.SimpleNamespace(y=-x))(box.y).y.item() == -5


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: ops.avg_pool2d(x, x.shape[2:]),
        lambda x: ops.max_pool2d(x, 2, padding=x.shape[2] // 2),
        lambda x: x / Tensor(x.shape[2]),
        lambda x: x / np.sqrt(x.shape[2]),
    ],
)
def test_an_unknown_size_where_a_number_is_needed_falls_back(graph_mode, fn):
    net, x = Wrapped(fn), normal(1, 1, 2, 2)
    net.set_inputs(Tensor(shape=[1, 1, None, None], dtype=ms.float32))
    with pytest.warns(ms.MsopsWarning, match="size of a dynamic axis"):
        np.testing.assert_array_equal(copy.deepcopy(net)(x), fn(x))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_does_not_inherit_compiled_methods(duplicate):
    class Scale:
        factor = 1

        @ms.jit
        def apply(self, x):
            return x * self.factor

    first = Scale()
    first.apply(Tensor(1))
    second = duplicate(first)
    second.factor = 5
    assert (second.apply(Tensor(1)).item(), first.apply(Tensor(1)).item()) == (5, 1)


def test_a_compiled_cell_keeps_its_parameters():
    net = Wrapped(ms.jit(nn.Dense(1, 1)))
    assert [p.name for p in net.trainable_params()] == ["fn.weight", "fn.bias"]
    assert len(net.fn.trainable_params()) == 2


def test_freezing_does_not_fold_a_half_filter_away():
    conv = nn.Conv2d(1, 1, 1, weight_init=1e-3, dtype=ms.float16)
    net = nn.SequentialCell(conv, nn.BatchNorm2d(1, gamma_init=1e-5))
    y = ms.jit(net, freeze=True)(Tensor([[[[6e4]]]], ms.float16))
    assert y.item() == pytest.approx(6e-4, rel=2e-3)


def test_nothing_writes_to_a_frozen_snapshot():
    weight = Parameter([[1.0, 2.0]])

    def row(write):
        view = weight[0]
        if write.item():
            view[1] = 9.0
        return view

    frozen = ms.jit(row, freeze=True)
    with pytest.warns(ms.MsopsWarning):
        frozen(Tensor(False))[0] = 7.0
    with pytest.raises(RuntimeError, match="freeze=True cannot update the Parameter"):
        frozen(Tensor(True))
    assert frozen(Tensor(False)).tolist() == weight[0].tolist() == [1, 2]


def test_planning_does_not_compare_every_buffer_with_every_other():
    class Counted(int):
        def __le__(self, other):
            comparisons.append(None)
            return int(self) <= other

        def __lt__(self, other):
            comparisons.append(None)
            return int(self) < other

    # As in training, where each activation lives until the backward pass comes to it.
    count, comparisons = 2000, []
    buffers = [Lifetime(64 * (1 + i % 7), Counted(i), Counted(2 * count - i)) for i in range(count)]
    assert plan_offsets(buffers)[1] == sum(buffer.size for buffer in buffers)
    assert len(comparisons) < 50 * count
