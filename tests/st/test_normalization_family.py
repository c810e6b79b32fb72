"""Every native normalization against PyTorch in float64, in each way that a kernel walks it."""

import numpy as np
import pytest

import msops as ms
from msops import Tensor, nn, ops

torch = pytest.importorskip("torch")
F = torch.nn.functional
EPS = 1e-5


class Norm:
    """One call in both libraries. `groups` is 0 for a batch, and None for the last axis."""

    def __init__(self, kind, shape, groups=None, last=False):
        self.kind, self.shape, self.groups, self.last = kind, shape, groups, last
        self.channels = shape[-1 if last or kind in ("layer", "rms") else 1]

    def __repr__(self):
        return f"{self.kind}{self.shape}{self.groups or ''}{'last' * self.last}".replace(" ", "")

    def arrays(self, dtype=np.float32, mean=1.0):
        rng = np.random.default_rng(0)
        x, dy = rng.normal(mean, 1, self.shape), rng.normal(size=self.shape)
        return [a.astype(dtype) for a in (x, *rng.uniform(0.5, 2, (2, self.channels)), dy)]

    def ours(self, x, scale, bias):
        data_format = "NHWC" if self.last else "NCHW"
        if self.kind == "layer":
            return ops.layer_norm(x, self.channels, scale, bias)
        if self.kind == "rms":
            return ops.rms_norm(x, scale, EPS)[0]
        if self.kind == "group":
            return ops.group_norm(x, self.groups, scale, bias, data_format=data_format)
        stored = ops.stop_gradient(bias), ops.stop_gradient(scale)
        training = self.kind == "batch"
        return ops.batch_norm(x, *stored, scale, bias, training, data_format=data_format)

    def theirs(self, x, scale, bias):
        if self.kind == "layer":
            return F.layer_norm(x, (self.channels,), scale, bias)
        if self.kind == "rms":
            return F.rms_norm(x, (self.channels,), scale, EPS) + 0 * bias
        x = x.movedim(-1, 1).contiguous() if self.last else x
        if self.kind == "group":
            y = F.group_norm(x, self.groups, scale, bias)
        else:
            stored = bias.detach().clone(), scale.detach().clone()
            y = F.batch_norm(x, *stored, scale, bias, self.kind == "batch")
        return y.movedim(1, -1) if self.last else y

    def results(self, arrays):
        tensors = list(map(Tensor, arrays))
        gradients = ops.GradOperation(get_all=True, sens_param=True)(self.ours)(*tensors)
        return [y.asnumpy() for y in (self.ours(*tensors[:3]), *gradients)]

    def check(self, arrays, tolerance):
        *inputs, dy = (torch.tensor(a.astype(float), requires_grad=True) for a in arrays)
        y = self.theirs(*inputs)
        wanted = (y, *torch.autograd.grad(y, inputs, dy))
        for found, expected in zip(self.results(arrays), wanted, strict=True):
            assert found.dtype == arrays[0].dtype
            assert_near(found, expected.detach().numpy(), tolerance)


def assert_near(found, expected, tolerance):
    bound = tolerance * max(np.abs(expected).max(), 1)
    np.testing.assert_allclose(found.astype(float), expected, rtol=0, atol=bound, equal_nan=False)


SMALL = [
    Norm("batch", (6, 3, 5, 7)),
    Norm("batch", (41, 9, 3), last=True),
    Norm("infer", (2, 3, 19)),
    Norm("group", (3, 6, 21), 2),
    Norm("group", (2, 35, 6), 3, last=True),
    Norm("layer", (3, 7, 37)),
    Norm("rms", (5, 70)),
]
LARGE = [
    *(
        Norm(kind, shape, last=last)
        for kind in ("batch", "infer")
        for shape, last in [
            ((5, 2, 99, 101), False), ((9, 64, 7, 7), False), ((300, 21, 3, 3), False),
            ((7, 61, 59, 4), True), ((3, 1001, 13), True), ((70, 1100), True), ((40001, 1), True),
        ]
    ),
    Norm("group", (1, 6, 111, 113), 2),
    Norm("group", (9, 48, 7, 7), 48),
    Norm("group", (20, 96, 2, 3), 8),
    Norm("group", (5, 64), 4),
    Norm("group", (2, 77, 75, 12), 3, last=True),
    Norm("group", (9, 15, 15, 80), 80, last=True),
    *(Norm(kind, shape) for kind in ("layer", "rms") for shape in [(2001, 48), (3, 20011)]),
]  # fmt: skip


@pytest.mark.parametrize("mean", [1, 1e4])
@pytest.mark.parametrize("norm", SMALL, ids=repr)
def test_values_and_gradients(backend, norm, mean):
    norm.check(norm.arrays(mean=mean), 2e-6)


@pytest.mark.parametrize("norm", LARGE, ids=repr)
def test_large_inputs_are_right_and_the_same_on_one_core(norm):
    arrays = norm.arrays(mean=1e4)
    with ms.use_backend("cpu"):
        norm.check(arrays, 2e-6)
        together = norm.results(arrays)
        with ms.use_cores(1):
            for alone, expected in zip(norm.results(arrays), together, strict=True):
                np.testing.assert_array_equal(alone, expected)


@pytest.mark.slow
@pytest.mark.parametrize("norm", LARGE, ids=repr)
def test_large_inputs_in_the_simulator(norm):
    with ms.use_backend("cuda-sim"):
        norm.check(norm.arrays(mean=1e4), 2e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(ms.float64, 1e-13), (ms.float16, 2**-10), (ms.bfloat16, 2**-7)]
)
@pytest.mark.parametrize("norm", SMALL, ids=repr)
def test_other_dtypes(backend, norm, dtype, tolerance):
    norm.check(norm.arrays(dtype.numpy), tolerance)


@pytest.mark.parametrize(
    "norm",
    [Norm("layer", (1, 50000)), Norm("group", (1, 1, 9000), 1), Norm("batch", (50000, 1))],
    ids=repr,
)
def test_outliers_where_the_pivot_is_taken(norm):
    from msops.infer.normalization import Sets
    from msops.kernels.cpu.normalization.plan import probes_of

    x, *others = norm.arrays()
    x.reshape(-1)[probes_of(Sets(1, 1, 1, x.size, 1))] = 12345.678
    with ms.use_backend("cpu"):
        norm.check([x, *others], 2e-6)


@pytest.mark.parametrize("norm", [n for n in SMALL if n.kind not in ("infer", "rms")], ids=repr)
def test_a_constant_set_gives_the_bias_and_a_nan_stays_in_its_set(backend, norm):
    x, scale, bias, _ = norm.arrays()
    x[...] = 1234.567
    x.reshape(-1)[0] = np.nan
    y = norm.ours(*map(Tensor, (x, scale, bias))).asnumpy()
    expected = norm.theirs(*(torch.tensor(a.astype(float)) for a in (x, scale, bias))).numpy()
    np.testing.assert_array_equal(y, expected.astype(np.float32))


@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 4, 0)])
def test_empty_inputs(backend, shape):
    x, weight = ops.zeros(shape), ops.ones(4)
    y, mean, _ = ops.GroupNorm()(x, 2, weight, weight)
    assert (y.shape, mean.tolist()) == (shape, [[0, 0]] * shape[0])
    assert ms.grad(lambda w: ops.group_norm(x, 2, w))(weight).tolist() == [0] * 4
    assert ops.layer_norm(x, shape[-1]).shape == shape


@pytest.mark.parametrize("norm", SMALL, ids=repr)
def test_third_derivatives(norm):
    *arrays, dy = norm.arrays(np.float64)

    def ours(*inputs):
        return (norm.ours(*inputs) ** 2 * Tensor(dy)).sum()

    def squared_gradient(function):
        return lambda *xs: sum(g.square().sum() for g in ms.grad(function, (0, 1, 2))(*xs))

    inputs = [torch.tensor(a, requires_grad=True) for a in arrays]
    total = (plainly(norm, *inputs) ** 2 * torch.tensor(dy)).sum()
    for _ in range(2):
        ours = squared_gradient(ours)
        total = sum(g.square().sum() for g in torch.autograd.grad(total, inputs, create_graph=True))
    with ms.use_backend("reference"):
        found = ms.grad(ours, (0, 1, 2))(*map(Tensor, arrays))
    for gradient, expected in zip(found, torch.autograd.grad(total, inputs), strict=True):
        assert_near(gradient.asnumpy(), expected.numpy(), 1e-10)


def plainly(norm, x, scale, bias):
    """PyTorch's own operators treat saved statistics as constants from the third derivative on."""
    if norm.kind in ("infer", "rms"):
        return norm.theirs(x, scale, bias)
    is_last = norm.last or norm.kind == "layer"
    x = x if is_last else x.movedim(1, -1)
    samples = {"batch": 1, "group": len(x), "layer": x.numel() // norm.channels}[norm.kind]
    groups = {"batch": norm.channels, "group": norm.groups, "layer": 1}[norm.kind]
    sets = x.reshape(samples, -1, groups, norm.channels // groups)
    centred = sets - sets.mean((1, 3), keepdim=True)
    y = centred / (centred.square().mean((1, 3), keepdim=True) + EPS).sqrt()
    y = y.reshape(x.shape) * scale + bias
    return y if is_last else y.movedim(-1, 1)


@pytest.mark.parametrize("norm", [*SMALL, *LARGE[::3]], ids=repr)
def test_a_chain_runs_inside_the_kernel_and_gives_the_same_bits(norm):
    def block(x, scale, bias, residual):
        z = norm.ours(x, scale, bias) * 0.5 + residual
        return z * ops.sigmoid(z)

    tensors = list(map(Tensor, norm.arrays()))
    with ms.use_backend("cpu"):
        graph = ms.jit(block)
        np.testing.assert_array_equal(graph(*tensors).asnumpy(), block(*tensors).asnumpy())
        assert "fused into a normalization" in str(ms.explain(graph, *tensors))


def test_training_through_a_fused_relu_moves_the_statistics():
    x = Tensor(Norm("batch", (4, 3, 5, 5)).arrays()[0])
    outcomes = []
    for compile_ in (lambda function: function, ms.jit):
        net = nn.SequentialCell(nn.BatchNorm2d(3), nn.ReLU(), nn.BatchNorm2d(3)).set_train()
        step = compile_(ms.value_and_grad(net, 0, net.trainable_params()))
        with ms.use_backend("cpu"):
            y, (dx, weights) = step(x)
            outcomes.append([t.tolist() for t in (y, dx, *weights, *net.get_parameters())])
    assert outcomes[0] == outcomes[1]
    with ms.use_backend("cpu"):
        assert "fused into a normalization" in str(ms.explain(step, x))


@pytest.mark.parametrize("layer", [nn.GroupNorm(2, 4), nn.InstanceNorm2d(4)], ids=type)
def test_convolutions_stay_channels_last_through_it(layer):
    net = nn.SequentialCell(nn.Conv2d(4, 4, 1), layer, nn.Conv2d(4, 4, 1))
    x = Tensor(Norm("group", (2, 4, 5, 6)).arrays()[0])
    with ms.use_backend("cpu"):
        assert str(ms.explain(ms.jit(net, freeze=True), x)).count("Transpose") <= 2


@pytest.mark.parametrize("norm", SMALL, ids=repr)
def test_unknown_sizes(norm):
    class Second(nn.Cell):
        def construct(self, x, scale, bias):
            return ms.grad(lambda x: ms.grad(lambda x: norm.ours(x, scale, bias) ** 3)(x) ** 2)(x)

    inputs = list(map(Tensor, norm.arrays(np.float64)[:3]))
    unknown = Tensor(shape=[None] * len(norm.shape), dtype=ms.float64)
    net = Second()
    net.set_inputs(unknown, *inputs[1:])
    graph = ms.jit(net, fullgraph=True)
    with ms.use_backend("reference"):
        assert_near(graph(*inputs).asnumpy(), Second()(*inputs).asnumpy(), 1e-12)
