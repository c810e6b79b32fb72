"""Wrapped operators against PyTorch's own, under everything that PyTorch does to an operator."""

import numpy as np
import pytest

import msops as ms
from msops import ops
from msops.bridges import tracing
from msops.common.cache import BoundedCache
from msops.kernels import CpuKernel
from msops.kernels.cpu import replay
from tests.bridges import every, plugin

torch = pytest.importorskip("torch")
F = torch.nn.functional

from msops.bridges.torch import wrap  # noqa: E402


def leaf(*shape, dtype=torch.float64):
    values = np.random.default_rng(shape).normal(size=shape)
    return torch.tensor(values, dtype=dtype, requires_grad=True)


POOL = wrap(ops.MaxPool(3, 2))
CONV = wrap(ops.Conv2D(4, 3, pad_mode="pad", pad=1))
CASES = {
    "max pool": (POOL, lambda x: F.max_pool2d(x, 3, 2), [leaf(2, 3, 5, 7)]),
    "average pool": (
        wrap(ops.AvgPool3D(2, 1)),
        lambda x: F.avg_pool3d(x, 2, 1),
        [leaf(1, 2, 3, 3, 4)],
    ),
    "convolution": (
        CONV,
        lambda x, w: F.conv2d(x, w, padding=1),
        [leaf(2, 2, 3, 4), leaf(4, 2, 3, 3)],
    ),
    "two outputs": (
        wrap(ops.MaxPoolWithArgmaxV2(2)),
        lambda x: F.max_pool2d(x, 2, return_indices=True),
        [leaf(2, 3, 4, 4)],
    ),
    "a constant argument": (
        wrap(ops.Gather()),
        lambda x, i, axis: x[:, i],
        [leaf(3, 4), torch.tensor([2, 0, 2]), 1],
    ),
    "a view": (wrap(ops.Transpose()), lambda x, order: x.permute(order), [leaf(2, 3), (1, 0)]),
    "a plugin": (wrap(plugin.BridgeExp(0.5)), lambda x: (0.5 * x).exp(), [leaf(2, 3)]),
    "a function": (
        wrap(lambda x, y: (x * 2 + y).mean(0)),
        lambda x, y: (x * 2 + y).mean(0),
        [leaf(2, 3), leaf(3)],
    ),
}
each_case = pytest.mark.parametrize(("ours", "theirs", "args"), CASES.values(), ids=CASES)


def loss(function):
    def of(*args):
        y = function(*args)
        return (y if isinstance(y, torch.Tensor) else y[0]).sin().sum()

    return of


def with_gradients(function, *args):
    leaves = [x for x in args if isinstance(x, torch.Tensor) and x.requires_grad]
    value = function(*args)
    return value, *torch.autograd.grad(value, leaves)


@each_case
def test_values_and_derivatives(ours, theirs, args):
    torch.testing.assert_close(ours(*args), theirs(*args))
    assert torch.autograd.gradcheck(ours, args)
    assert torch.autograd.gradgradcheck(ours, args, fast_mode=True)


@each_case
def test_opcheck(ours, theirs, args):
    assert set(torch.library.opcheck(ours, tuple(args)).values()) == {"SUCCESS"}


@each_case
def test_torch_func(ours, theirs, args):
    def transforms(function):
        gradient = torch.func.grad(lambda x: loss(function)(x, *args[1:]))
        x = args[0].detach()
        stack = torch.stack([x, -x])
        return (
            gradient(x),
            torch.func.grad(lambda x: gradient(x).square().sum())(x),
            torch.func.vmap(gradient)(stack),
            torch.func.grad(
                lambda s: torch.func.vmap(lambda x: loss(function)(x, *args[1:]))(s).sum()
            )(stack),
        )

    torch.testing.assert_close(transforms(ours), transforms(theirs))


@pytest.mark.parametrize(
    "compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_one_compiled_graph_serves_many_shapes(compiler, layout):
    torch.compiler.reset()
    compiled = torch.compile(
        loss(lambda x, w: POOL(CONV(x, w).relu())), fullgraph=True, dynamic=True, backend=compiler
    )
    expected = loss(lambda x, w: F.max_pool2d(F.conv2d(x, w, padding=1).relu(), 3, 2))
    for stance, shape in [("default", (5, 2, 7, 9)), ("fail_on_recompile", (6, 2, 10, 8))]:
        args = leaf(*shape).to(memory_format=layout).detach().requires_grad_(), leaf(4, 2, 3, 3)
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(
                with_gradients(compiled, *args), with_gradients(expected, *args)
            )


@each_case
def test_vectorized_jacobian_and_hessian(ours, theirs, args):
    def derivatives(function):
        def of_x(x):
            return loss(function)(x, *args[1:])

        functional, x = torch.autograd.functional, args[0]
        jacobian = functional.jacobian(of_x, x, create_graph=True, vectorize=True)
        hessian = functional.hessian(of_x, x, vectorize=True)
        return jacobian, hessian, torch.autograd.grad(jacobian.square().sum(), x)

    torch.testing.assert_close(derivatives(ours), derivatives(theirs))


def test_shapes_that_values_decide():
    window, unique = wrap(ops.BartlettWindow()), wrap(ops.Unique())

    def both(length, x):
        return window(length) * 2, unique(x)[0] + 1

    for function in (both, torch.compile(both, fullgraph=True, backend="aot_eager")):
        for n in (3, 6):
            # Newer versions take `fullgraph` to mean this.
            with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
                result = function(torch.tensor(n), torch.tensor([n, 3, n]))
            torch.testing.assert_close(result[0], torch.bartlett_window(n) * 2)
            assert result[1].tolist() == list(dict.fromkeys([n + 1, 4]))


def test_a_function_takes_keywords():
    x = leaf(1, 2, 5, 5)
    result = wrap(ops.max_pool2d)(x, 2, ceil_mode=True, clamp=(0.0, 1.0))
    torch.testing.assert_close(result, F.max_pool2d(x, 2, ceil_mode=True).clamp(0, 1))


def test_a_transformed_function():
    x = leaf(2, 3)
    torch.testing.assert_close(wrap(ms.grad(lambda x: x.sin().sum()))(x), x.cos())


def test_none_is_not_mistaken_for_a_default():
    x, pool = leaf(1, 2, 4, 4), wrap(ops.avg_pool2d)
    torch.testing.assert_close(pool(x, 2), F.avg_pool2d(x, 2, 1))
    torch.testing.assert_close(pool(x, 2, None), F.avg_pool2d(x, 2, 2))


def test_autocast():
    x, w = leaf(2, 2, 5, 5, dtype=torch.float32), leaf(4, 2, 3, 3, dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        y, expected = CONV(x, w), F.conv2d(x, w, padding=1)
        assert (POOL(x).dtype, POOL(y).dtype) == (torch.float32, torch.bfloat16)
    torch.testing.assert_close(y, expected)
    exact = F.conv2d(x.bfloat16().float(), w, padding=1)
    (dw,), (exact_dw,) = (torch.autograd.grad(z.sum(), w) for z in (y, exact))
    torch.testing.assert_close(dw, exact_dw, rtol=2**-8, atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_kernels_work_on_pytorchs_own_memory(monkeypatch, layout, dtype):
    launches, launch = [], CpuKernel.launch

    def spy(self, inputs, workspace, outputs):
        launch(self, inputs, workspace, outputs)
        launches.append(
            (self.op.attrs["data_format"], inputs[-1].ctypes.data, outputs[0].ctypes.data)
        )

    monkeypatch.setattr(CpuKernel, "launch", spy)
    monkeypatch.setattr(replay, "_is_native", lambda launch: False)  # Or it would be bypassed.
    monkeypatch.setattr(tracing, "_programs", BoundedCache(8))  # A plan holds its launches.
    x = leaf(2, 3, 5, 7, dtype=dtype).to(memory_format=layout)
    y = POOL(x)
    dy = torch.ones_like(y)
    (dx,) = torch.autograd.grad(y, x, dy)
    name = "NHWC" if layout is torch.channels_last else "NCHW"
    assert launches == [(name, x.data_ptr(), y.data_ptr()), (name, dy.data_ptr(), dx.data_ptr())]
    assert y.is_contiguous(memory_format=layout)
    assert dx.stride() == x.stride()


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_an_output_may_be_changed_in_place(dtype):
    x = leaf(1, 2, 5, 5, dtype=dtype)
    torch.testing.assert_close(
        with_gradients(loss(lambda x: POOL(x).sub_(1).relu_()), x),
        with_gradients(loss(lambda x: F.max_pool2d(x, 3, 2).sub_(1).relu_()), x),
    )


def test_strided_empty_and_meta_tensors():
    x = leaf(2, 6, 7, 5).transpose(2, 3)[:, ::2]
    torch.testing.assert_close(POOL(x), F.max_pool2d(x, 3, 2))
    assert with_gradients(loss(POOL), leaf(0, 1, 5, 5))[1].shape == (0, 1, 5, 5)
    assert POOL(torch.empty(2, 3, 5, 7, device="meta")).shape == (2, 3, 2, 3)
    with torch.inference_mode():
        assert POOL(torch.ones(1, 1, 3, 3)).item() == 1


def test_what_cannot_be_done_raises():
    x = leaf(1, 1, 3, 3)
    with pytest.raises(RuntimeError, match="the kernel's own words"):
        wrap(plugin.BROKEN)(x)
    with pytest.raises(ValueError, match="For 'MaxPool', the 'x' must be of rank 4"):
        POOL(x[0, 0])
    with pytest.raises(RuntimeError, match="'BridgeOpaque': it has no gradient"):
        wrap(plugin.WITHOUT_GRADIENT)(x).sum().backward()
    with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        torch.func.jvp(POOL, (x.detach(),), (torch.ones_like(x),))
    dual = torch.autograd.forward_ad
    with dual.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        POOL(dual.make_dual(x.detach(), torch.ones_like(x)))
    weight = ms.Parameter(np.ones(1), name="w")
    with pytest.raises(TypeError, match="Parameter 'w'"):
        wrap(lambda x: x * weight)(x)
    with pytest.raises(TypeError, match="an instance of a Primitive"):
        wrap(ops.MaxPool)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")
def test_cuda_tensors_run_on_the_current_stream():
    x = leaf(2, 3, 9, 9).detach().cuda()
    expected = F.max_pool2d(x + 1, 3, 2)
    POOL(x)  # Compiles, which would otherwise give the stream time to catch up.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # A launch on any other stream would read x too early.
        y = POOL(x.add_(1))
    torch.cuda.synchronize()
    torch.testing.assert_close(y, expected)


@pytest.mark.parametrize("sample", every.SAMPLES.values(), ids=every.SAMPLES)
def test_every_operator_gives_what_it_does_in_msops(sample):
    with ms.use_backend("reference"):
        outputs, gradient = every.expected(sample)
        x, *rest = (torch.tensor(a) if isinstance(a, np.ndarray) else a for a in sample.args)
        results = wrap(sample.op)(x.requires_grad_(gradient is not None), *rest)
        results = results if isinstance(results, list) else [results]
        torch.testing.assert_close(results, [torch.tensor(y) for y in outputs], equal_nan=True)
        if not results[0].requires_grad:  # Some gradient operators read only the shape of x.
            assert gradient is None or not gradient.any()
        else:
            results[0].sum().backward()
            torch.testing.assert_close(x.grad, torch.tensor(gradient), equal_nan=True)


IMAGE_SAMPLES = {name: s for name, s in every.SAMPLES.items() if s.args[0].ndim in (4, 5)}


@pytest.mark.parametrize("sample", IMAGE_SAMPLES.values(), ids=IMAGE_SAMPLES)
def test_every_operator_takes_channels_last_images(sample):
    with ms.use_backend("reference"):
        outputs, gradient = every.expected(sample)
        x, *rest = (torch.tensor(a) if isinstance(a, np.ndarray) else a for a in sample.args)
        x = x.movedim(1, -1).contiguous().movedim(-1, 1).requires_grad_(gradient is not None)
        results = wrap(sample.op)(x, *rest)
        results = results if isinstance(results, list) else [results]
        torch.testing.assert_close(results, [torch.tensor(y) for y in outputs], equal_nan=True)
        if results[0].requires_grad:
            results[0].sum().backward()
            torch.testing.assert_close(x.grad, torch.tensor(gradient), equal_nan=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.pad(x, (1, 1, 1, 1)),
        lambda x: ops.cat([x, x], 1),
        lambda x: ops.softmax(x, 1),
        lambda x: x.sum(2, keepdims=True),
        lambda x: ops.Conv2DBackpropFilter(3, (4, 5), pad_mode="same")(x, x, (3, 3, 4, 5)),
        lambda x: ops.MaxPoolGrad()(x, x, x),
    ],
)
def test_results_that_were_contiguous_in_the_first_release_still_are(function):
    x = leaf(2, 3, 4, 5).to(memory_format=torch.channels_last)
    assert wrap(function)(x).is_contiguous()


def test_a_plugin_declares_its_channels_last_form():
    x = leaf(2, 3, 4, 5).to(memory_format=torch.channels_last).detach().requires_grad_()
    operator = wrap(plugin.BridgeExp(0.5))
    assert operator(x).stride() == x.stride()
    torch.testing.assert_close(
        with_gradients(loss(operator), x), with_gradients(loss(lambda x: (0.5 * x).exp()), x)
    )
    assert set(torch.library.opcheck(operator, (x,)).values()) == {"SUCCESS"}


def test_inputs_and_outputs_that_are_declared_to_have_no_gradient():
    ms.register_composite("BridgeGated")(lambda op, x, gate: (x * gate, x + gate))
    ms.register_traits("BridgeGated", no_gradient_inputs=(1,), no_gradient_outputs=(1,))

    @ms.register_bprop("BridgeGated")
    def bprop(op, x, gate, out, dout, *, needs):
        assert needs == (True, False) and dout[1] is None
        return dout[0] * gate, dout[0] * x

    x, gate, operator = leaf(2, 3), leaf(3, 2).T, wrap(ops.Primitive("BridgeGated"))
    with ms.use_backend("reference"):
        gradients = torch.autograd.grad(sum(operator(x, gate)).sum(), (x, gate))
        (alone,) = torch.autograd.grad(sum(operator(x.detach(), gate)).sum(), gate)
    torch.testing.assert_close(gradients, (gate, torch.zeros_like(gate)))
    assert not alone.any()
