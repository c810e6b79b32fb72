import copy
import gc
import inspect
import random
import tracemalloc
import warnings

import numpy as np
import pytest

import msops as ms
from msops import Parameter, Tensor, nn, ops
from msops.runtime.graph.arena import Lifetime, plan_offsets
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
            x = x * x
        return x

    assert ms.explain(chain, normal(1024)).arena_size == 2 * 4096


def test_buffers_alive_together_never_overlap():
    pick = random.Random(0)
    spans = [sorted(pick.choices(range(30), k=2)) for _ in range(80)]
    buffers = [Lifetime(pick.randrange(1, 1000), *span) for span in spans]
    offsets, size = plan_offsets(buffers)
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


@pytest.mark.parametrize("count", [1000, pytest.param(10_000, marks=pytest.mark.slow)])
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

    tracemalloc.start()
    try:
        early, late = small_objects_after(shapes[:600]), small_objects_after(shapes[600:count])
    finally:
        tracemalloc.stop()
    assert late - early < 40_000
