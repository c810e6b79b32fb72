"""Each pass does its job, and each of these tests fails without it."""

import contextlib
import itertools

import numpy as np
import pytest

import msops as ms
from msops import Tensor, nn, ops
from msops.runtime.graph.passes.driver import PASSES, without_passes
from msops.testing.compare import require_close

rng = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return Tensor(rng.standard_normal(shape) * scale, ms.float32)


def names(fn, *inputs):
    return [step.op.name for step in ms.explain(fn, *inputs).steps]


def agrees(compiled, fn, *inputs):
    with ms.use_backend("reference"):
        wanted = [y.asnumpy() for y in ms.common.tree.leaves(fn(*inputs))]
    actual = [y.asnumpy() for y in ms.common.tree.leaves(compiled(*inputs))]
    require_close(actual, wanted, "The graph differs", "pynative mode")


def conv(x, w, **options):
    return ops.conv2d(x, w, pad_mode="same", **options)


@ms.register_composite("Doubled")
def doubled(op, x):
    return x + x


X, W, M, V = normal(2, 8, 5, 6), normal(8, 8, 3, 3, scale=0.2), normal(5, 5), normal(8)
NARROW = normal(4, 8, 1, 1)
STATISTICS = [Tensor(rng.uniform(0.5, 2, 8), ms.float32) for _ in range(4)]
MOMENTS = ms.OpSpec(
    "NormalizeWithMoments", {"kind": "group", "groups": 2, "epsilon": 1e-5, "data_format": "NCHW"}
)

SGD = ms.OpSpec("SGDUpdate", {"gradient_scale": 1.0, "weight_decay": 0.5})


def two_steps(m, v):
    """The second step of `m` has to wait for the first."""
    rate = Tensor(0.5)
    new_m, new_v = ms.call(SGD, m, M, rate), ms.call(SGD, v, V, rate)
    return ms.call(SGD, new_m, m, rate), new_v


# For each pass: a function, its inputs, and what it launches.
JOBS = {
    "composites": (lambda m: ms.call(ms.OpSpec("Doubled"), m), [M], ["Add"]),
    "constants": (lambda m: m @ ops.softmax(M), [M], ["MatMul"]),
    "subexpressions": (lambda m: ops.softmax(m) @ ops.softmax(m), [M], ["Softmax", "MatMul"]),
    "transposes": (lambda x: x.permute(0, 2, 3, 1).permute(0, 3, 1, 2).sum(1), [X], ["ReduceSum"]),
    "matmul flags": (lambda m: m.T @ m.T, [M], ["MatMul"]),
    "epilogues": (lambda x: (lambda y: (y, -y))(ops.relu(conv(x, W))), [X], ["Conv2D", "Neg"]),
    "pooling order": (lambda x: ops.avg_pool2d(conv(x, NARROW), 2, 2), [X], ["AvgPool", "Conv2D"]),
    "batch norm": (lambda x: ops.batch_norm(conv(x, W), *STATISTICS), [X], ["Conv2D"]),
    "layout": (
        lambda x: conv(conv(x, W), W), [X], ["Transpose", "Conv2D", "Conv2D", "Transpose"],
    ),
    "late reshapes": (lambda m: -(-m).reshape(25), [M], ["FusedElementwise"]),
    "fusion": (lambda x, v: (x * v.reshape(8, 1, 1)).tanh() + 1, [X, V], ["FusedElementwise"]),
    "chained epilogues": (lambda x: conv(x, W).tanh(), [X], ["Conv2D"]),
    "epilogues of several outputs": (
        lambda x: (lambda y: (y[0].tanh(), y[1]))(ms.call(MOMENTS, x, *STATISTICS[:2])),
        [X], ["NormalizeWithMoments"],
    ),
    "updates": (two_steps, [M, V], ["SGDUpdate", "SGDUpdate"]),
}  # fmt: skip
FROZEN = ("pooling order", "batch norm")


def launches(name):
    fn, inputs, _ = JOBS[name]
    steps = ms.explain(ms.jit(fn, freeze=name in FROZEN), *inputs).steps
    return [step.op.name for step in steps], [step.op.attrs.get("epilogue") for step in steps]


@pytest.mark.parametrize("name", PASSES)
def test_each_pass_does_its_job(name):
    fn, inputs, expected = JOBS[name]
    with ms.use_backend("cuda-sim" if name == "updates" else "cpu"):
        assert (with_it := launches(name))[0] == expected
        agrees(ms.jit(fn, freeze=name in FROZEN), fn, *inputs)
        with without_passes(name):
            assert launches(name) != with_it


def test_a_pooling_and_a_convolution_mean_the_same_in_either_order():
    thin, bias, swaps = normal(4, 4, 1, 1), normal(4), set()
    convolutions = [
        lambda x: conv(x, NARROW),
        lambda x: conv(x, thin, groups=2),
        lambda x: conv(x, NARROW, bias=bias),
        lambda x: ops.relu(conv(x, NARROW)),
        lambda x: conv(x, NARROW, stride=2),
        lambda x: ops.conv2d(x, NARROW, pad_mode="pad", padding=1),
        lambda x: conv(x, W),
    ]
    poolings = [
        lambda x: ops.avg_pool2d(x, 2, 2, ceil_mode=True),
        lambda x: ops.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        lambda x: ops.AvgPool(3, 2, "same")(x),
        lambda x: ops.avg_pool2d(x, 3, 2, 1),
        lambda x: ops.avg_pool2d(x, 2, 2, divisor_override=3),
        lambda x: ops.avg_pool2d(x, 3, 1, 1),
        lambda x: ops.max_pool2d(x, 2, 2),
    ]
    x = X.asnumpy().copy()
    x[0, 0, 0, 0], x[1, 2, 3, 4] = np.nan, np.inf
    for i, j, order in itertools.product(range(7), range(7), (1, -1)):
        first, second = (convolutions[i], poolings[j])[::order]

        def fn(x, first=first, second=second):
            return second(first(x))

        with ms.use_backend("cpu"):
            agrees(frozen := ms.jit(fn, freeze=True), fn, Tensor(x))
            if "swapped" in str(ms.explain(frozen, Tensor(x))):
                swaps.add((i, j, order))
    unbiased = {(i, j, 1) for i in (0, 1) for j in range(5)}
    assert swaps == unbiased | {(2, j, 1) for j in range(3)} | {(0, 5, -1), (1, 5, -1)}


def test_a_half_type_is_pooled_where_it_was_written():
    def fn(x):
        return ops.avg_pool2d(conv(x, NARROW.astype(ms.float16)), 2, 2)

    assert names(ms.jit(fn, freeze=True), X.astype(ms.float16)) == ["Conv2D", "AvgPool"]


def mobile_block(channels=8, wide=16):
    expand, depthwise = normal(wide, channels, 1, 1, scale=0.3), normal(wide, 1, 3, 3, scale=0.3)
    squeeze, excite = normal(4, wide, 1, 1, scale=0.3), normal(wide, 4, 1, 1, scale=0.3)
    project = normal(channels, wide, 1, 1, scale=0.3)
    last = normal(channels, 2 * channels, 3, 3, scale=0.1)
    bias = normal(wide)

    def block(x):
        y = conv(x, expand, bias=bias)
        y = ops.clamp(conv(y * y.sigmoid(), depthwise, groups=wide), 0, 6)
        gate = conv(ops.relu(conv(y.mean((2, 3), True), squeeze)), excite).sigmoid()
        return conv(ops.concat([conv(y * gate, project) + x, x], 1), last).tanh()

    return block


@pytest.mark.parametrize("backend", ["cpu", "cuda-sim"])
def test_a_mobile_block_is_few_launches_and_all_ours(backend):
    block = mobile_block()
    with ms.use_backend(backend):
        frozen = ms.jit(block, freeze=True)
        steps = ms.explain(frozen, X).steps
        agrees(frozen, block, X)
    assert len(steps) <= 11
    assert [step.op.name for step in steps].count("Transpose") == 2
    assert all(step.backend == backend and step.source for step in steps)


class Trained(nn.Cell):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Conv2d(8, 16, 3, has_bias=True), nn.BatchNorm2d(16)
        self.second, self.third = nn.Conv2d(24, 16, 1), nn.Conv2d(16, 8, 1)
        self.shift = ms.Parameter(normal(16, 1, 1))

    def construct(self, x):
        y = self.norm(self.first(x))
        y = ops.pad(ops.concat([y * y.sigmoid(), x], 1), (1, 1, 0, 1))
        y = ops.avg_pool2d(self.second(ops.max_pool2d(y, 2)) + self.shift, 2, 1)
        y = ops.softmax(y * y.mean((2, 3), True).tanh() - ops.amax(y, 1, True), 1)
        return self.third(y[:, :, 1:]).square().mean((2, 3)).sum()


def test_a_training_step_stays_channels_last():
    ms.set_seed(0)
    net = Trained().set_train()
    step = ms.value_and_grad(net, 0, net.trainable_params())
    with ms.use_backend("cpu"):
        steps = ms.explain(step, X).steps
        # But for the first bias, whose gradient BatchNorm leaves as rounding noise.
        agrees(*[lambda x, f=f: (lambda y: (y[0], y[1][0], y[1][1][:2], y[1][1][3:]))(f(x))
                 for f in (ms.jit(step), step)], X)  # fmt: skip
    assert {s.op.attrs["data_format"] for s in steps if "data_format" in s.op.attrs} == {"NHWC"}
    moved = sorted(step.outputs[0].size for step in steps if step.op.name == "Transpose")
    assert moved == [X.size] * 2 + [net.first.weight.size] * 2


def test_a_lone_convolution_keeps_its_layout_even_with_its_gradients():
    step = ms.value_and_grad(lambda x, w: conv(x, w).square().sum(), (0, 1))
    assert "Transpose" not in names(step, X, W)


@pytest.mark.parametrize(
    "between",
    [
        lambda y: y + normal_like_width,
        lambda y: y * y.sum(1, keepdims=True) + y.mean(0),
        lambda y: y + y.mean(3).unsqueeze(3) + y.sum(1).unsqueeze(1) + y.sum((0, 2))[:, None],
        lambda y: y + y.argmax(1).unsqueeze(1) + y.argmax(2, keepdim=True),
        lambda y: y.reshape(2, 8, 6, 5),
        lambda y: y.reshape(4, 8, 3, 5),
        lambda y: ops.MaxPoolWithArgmax(2, 2)(y)[1].astype(ms.float32) / 100,
        lambda y: ops.max_pool2d(y, 2, return_indices=True)[1].astype(ms.float32) / 100,
        lambda y: y[:, ::-1, 1:, ::2] + y[0, 0, 0, 0],
        lambda y: ops.log_softmax(y, 2).transpose(0, 1, 3, 2),
        lambda y: ops.BiasAdd("NHWC")(y, normal_like_width),
    ],
)
def test_whatever_lies_between_convolutions_keeps_its_meaning(between):
    def fn(x):
        return conv(between(conv(conv(x, W), W)), W)

    both = ms.value_and_grad(lambda x: fn(x).square())
    with ms.use_backend("cpu"), without_passes("fusion", "chained epilogues"):
        agrees(ms.jit(both), both, X)


normal_like_width = normal(6)


def gelu(x):
    return 0.5 * x * (1 + ops.tanh(0.7978845608 * (x + 0.044715 * x**3)))


@pytest.mark.parametrize("backend", ["cpu", "cuda-sim"])
def test_gelu_from_its_parts_is_one_launch_and_so_is_its_gradient(backend):
    with ms.use_backend(backend):
        assert names(gelu, X) == names(ms.grad(gelu), X) == ["FusedElementwise"]
        assert len(names(ms.value_and_grad(gelu), X)) == 2
        agrees(ms.jit(ms.value_and_grad(gelu)), ms.value_and_grad(gelu), X)


def test_a_chain_after_a_dense_layer_is_its_epilogue():
    dense = nn.Dense(6, 7)
    with ms.use_backend("cpu"):
        assert names(lambda x: gelu(dense(x)), X) == ["MatMul"]
        agrees(ms.jit(lambda x: gelu(dense(x))), lambda x: gelu(dense(x)), X)


def test_a_costly_step_on_a_small_operand_is_not_repeated_over_a_large_one():
    def fn(x, v):
        return x * v.exp().reshape(8, 1, 1).exp() + 1

    large = Tensor(shape=[64, 8, 32, 32], dtype=ms.float32)
    assert names(lambda x, v: x * (v + 1) + 1, large, normal(32)) == ["FusedElementwise"]
    assert len(names(fn, large, V)) == 2


def test_a_view_is_no_step_and_its_result_is_its_own():
    def fn(x):
        y = ops.softmax(x.reshape(5, 1, 5))
        return y.reshape(25), y.reshape(1, 25), x.reshape(25)

    assert names(fn, M) == ["Softmax"]
    first, second, third = (y.asnumpy() for y in ms.jit(fn)(M))
    assert first.tolist() == second[0].tolist() == fn(M)[0].tolist()
    assert not np.shares_memory(first, second)
    assert not np.shares_memory(third, M.asnumpy())


class Dynamic(nn.Cell):
    def __init__(self, fn, *shapes):
        super().__init__()
        self.fn = fn
        self.set_inputs(*(Tensor(shape=shape, dtype=ms.float32) for shape in shapes))

    def construct(self, *inputs):
        return self.fn(*inputs)


def test_unknown_sizes_keep_their_identity():
    def fn(x, other):
        batch, _, height, width = x.shape
        assert ops.relu(x).shape[0] is (x * 2 + x).shape[0] is batch
        assert conv(x, W).shape[2] is ops.softmax(x, 1).shape[2] is height
        assert ops.max_pool2d(x, 2).shape[0] is x.mean((2, 3)).shape[0] is batch
        assert x.transpose(3, 1, 2, 0).shape[0] is ops.concat([x, x], 1).shape[3] is width
        assert ms.call(ms.OpSpec("Doubled"), x).shape[3] is width
        assert (x + other).shape[0] is not batch  # It may turn out to be 1.
        assert ops.conv2d(x, W).shape[2] is not height
        return x + other

    net = Dynamic(fn, [None, 8, None, None], [None, 1, 1, 1])
    assert ms.jit(net, fullgraph=True)(X[:1], normal(3, 1, 1, 1)).shape == (3, 8, 5, 6)


def test_sizes_of_values_that_were_fused_or_moved_are_still_found():
    def fn(x):
        inner = ops.conv2d(x, W)
        y = ops.max_pool2d(ops.conv2d(inner.tanh(), W).tanh(), 2)
        return (y * inner.shape[2]).reshape(x.shape[0], -1).sum() / y.shape[3]

    step = ms.value_and_grad(fn)
    net = ms.jit(Dynamic(step, [None, 8, None, None]), fullgraph=True)
    for shape in [(1, 8, 9, 7), (2, 8, 6, 11)]:
        agrees(net, step, normal(*shape))
    sizes = ms.jit(Dynamic(lambda x: ops.conv2d(x, W).tanh().shape, [None, 8, None, None]))
    assert sizes(X) == (2, 8, 3, 4)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, y: -ops.ReluGrad()(x, y),
        lambda x, y: -ops.BiasAdd()(x, y[0]),
        lambda x, y: -(x.broadcast_to(y.shape) + x),
        lambda x, y: x.reshape(y.shape).reshape(-1),
    ],
)
def test_what_pynative_mode_refuses_is_not_fused_into_sense(fn):
    x, y = normal(2, 3), normal(2, 1)
    for run in (fn, ms.jit(Dynamic(fn, [None, None], [None, None]), fullgraph=True)):
        with pytest.raises(ValueError, match="For '"):
            run(x, y)


def test_a_frozen_function_keeps_one_copy_of_its_weights_for_all_shapes():
    net = nn.SequentialCell(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.Conv2d(8, 8, 3))
    frozen = ms.jit(net, freeze=True)
    programs = [frozen.compile([normal(1, 8, n, n)], {})[0] for n in (4, 5)]
    first, second = ({id(a) for a in p.graph.constants.values() if a.ndim == 4} for p in programs)
    assert len(first) == 2
    assert first == second


@pytest.mark.parametrize("passes", [contextlib.nullcontext, without_passes])
def test_a_chain_longer_than_one_kernel_takes_is_cut(passes):
    def fn(x):
        for number in range(150):
            x = x * 0.5 + float(number)
        return x

    with passes():
        assert ms.jit(fn)(M).tolist() == fn(M).tolist()


@pytest.mark.parametrize(("channels", "moves"), [(6, False), (32, True)])
def test_large_images_of_few_channels_train_in_planes(channels, moves):
    x, w = (
        Tensor(shape=shape, dtype=ms.float32)
        for shape in ([32, channels, 32, 32], [channels, channels, 1, 1])
    )
    with ms.use_backend("cpu"):
        assert ("Transpose" in names(lambda x, w: conv(conv(x, w), w), x, w)) is moves


def test_a_residual_after_a_linear_layer_over_tokens_is_its_epilogue():
    weight, bias = normal(8, 8), normal(8)

    def layer(x):
        return ops.gelu(ops.dense(x, weight, bias)) * bias + x

    assert len(names(layer, normal(2, 5, 8))) == 1
    agrees(ms.jit(layer), layer, normal(2, 5, 8))


def test_a_convolution_between_transposes_to_its_own_layout_needs_none():
    weight = normal(8, 8, 3, 3)

    def layer(x):
        return conv(x.transpose(0, 3, 1, 2), weight).transpose(0, 2, 3, 1)

    assert names(layer, normal(2, 5, 6, 8)) == ["Conv2D"]
    agrees(ms.jit(layer), layer, normal(2, 5, 6, 8))
