"""A compiled model behaves as PyTorch's users expect."""

import copy
import gc
import time
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import msops as ms
from msops.bridges.torch import accelerate, explain, wrap
from msops.bridges.torch.compile import progress
from msops.kernels.cpu import cores
from msops.runtime.graph import pausing
from tests.bridges.compile.networks import Mobile, Residual, compiled, reported
from tests.bridges.torchrun import torchrun

pytestmark = pytest.mark.usefixtures("numpy_kernels")


def images(batch=3, side=16):
    return torch.randn(batch, 3, side, side, dtype=torch.float64)


def twins(network=Residual):
    model = network().double()
    return model, copy.deepcopy(model)


def gradients(model):
    return [weight.grad for weight in model.parameters()]


def agrees(function, *shapes, pieces=None):
    """Results, strides, gradients and writes to the inputs. Returns the report."""
    run, outcomes, reports = compiled(function), [], []

    def reporting(*inputs):
        results, report = reported(run, *inputs)
        reports.append(report)
        return results

    for call in (function, reporting):
        torch.manual_seed(0)
        leaves = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
        inputs = [leaf * 1 for leaf in leaves]
        results = call(*inputs)
        results = [*(results if isinstance(results, tuple) else [results]), *inputs]
        sum((y * torch.randn(y.shape)).sum() for y in results).backward()
        facts = [(y.stride(), y.requires_grad) for y in results]
        outcomes.append((results, [leaf.grad for leaf in leaves], facts))
    assert_close(outcomes[1], outcomes[0])
    assert pieces is None or len(reports[0].plans) == pieces
    return reports[0]


def test_training_follows_the_optimizer_the_mode_and_loaded_weights():
    model, twin = twins()
    fast, start = compiled(twin), copy.deepcopy(model.state_dict())
    optimizers = [torch.optim.SGD(m.parameters(), 0.1, 0.9) for m in (model, twin)]
    for step in range(5):
        x = images()
        for network, optimizer in zip((model, fast), optimizers, strict=True):
            network.train(step != 2)
            optimizer.zero_grad()
            network(x).square().mean().backward()
            optimizer.step()
        assert_close(twin.state_dict(), model.state_dict())
        if step == 3:
            model.load_state_dict(start)
            twin.load_state_dict(start)
    assert twin.stem[1].num_batches_tracked == 1


def test_dropout_draws_what_eager_pytorch_draws():
    model, twin = twins(Mobile)
    x, outcomes = images(), []
    for network in (model, compiled(twin)):
        torch.manual_seed(5)
        outcomes.append([network(x), network(x), torch.rand(3)])
    assert_close(*outcomes)
    assert not torch.equal(*outcomes[1][:2])


def test_tied_weights_and_a_layer_that_is_used_twice():
    def tied():
        first, second, norm = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)
        second.weight = first.weight
        return nn.Sequential(first, norm, nn.Tanh(), second, norm, first)

    (model, twin), x = twins(tied), images()
    for network in (model, compiled(twin)):
        network(x).square().sum().backward()
    assert_close((gradients(twin), twin.state_dict()), (gradients(model), model.state_dict()))


def test_two_forward_passes_and_two_backward_passes():
    (model, twin), first, second = twins(), images(), images()
    for network in (model, compiled(twin)):
        loss = (network(first) * network(second)).sum()
        network(first)  # Its buffers must not be those that the others still need.
        loss.backward(retain_graph=True)
        loss.backward()
        with pytest.raises(RuntimeError, match="second time"):
            loss.backward()
    assert_close((gradients(twin), twin.state_dict()), (gradients(model), model.state_dict()))


def test_graphs_share_scratch_memory_and_keep_their_own_activations(monkeypatch):
    lenders, run_half = set(), pausing._PausingPlan.run_half

    def noting(plan, frame, lender, **options):
        lenders.add(lender)
        run_half(plan, frame, lender, **options)

    def stages(x, w):
        x = ((x @ w).tanh() @ w @ w).softmax(0).repeat(2, 1)
        torch._dynamo.graph_break()
        return ((x @ w).sin() @ w @ w).softmax(0)

    monkeypatch.setattr(pausing._PausingPlan, "run_half", noting)
    agrees(stages, (5, 4), (4, 4), pieces=2)
    assert len(lenders) == 1


def test_a_gradient_penalty():
    (model, twin), x = twins(), images().requires_grad_()
    for network in (model, compiled(twin)):
        (slope,) = torch.autograd.grad(network(x).tanh().sum(), x, create_graph=True)
        slope.square().sum().backward()
    assert_close(gradients(twin), gradients(model))


def test_a_weight_that_changes_before_the_backward_pass_is_an_error():
    model = Residual().double()
    y = compiled(model)(images())
    with torch.no_grad():
        model.out.weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_only_the_weights_that_ask_for_a_gradient_get_one():
    (model, twin), x = twins(), images()
    for network, run in ((model, model), (twin, compiled(twin))):
        network.stem.requires_grad_(False)
        run(x).square().sum().backward()
    assert_close(gradients(twin), gradients(model))


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize("freeze", [False, True])
def test_sizes_may_change(dynamic, freeze):
    model = Residual().double().eval()
    fast = torch.compile(model, backend="msops", dynamic=dynamic, options={"freeze": freeze})
    for batch, side in ((2, 16), (3, 16), (5, 21), (3, 16), (4, 30)):
        x = images(batch, side)
        assert_close(fast(x), model(x))
    assert not explain(fast, x).left


def test_a_python_number_may_change():
    fast, x = compiled(lambda x, slope, n: F.leaky_relu(x, slope)[:n] * slope), torch.randn(9)
    for slope, n in ((0.1, 2), (0.2, 3), (0.3, 4), (0.3, 5), (0.4, 5)):
        assert_close(fast(x, slope, n), F.leaky_relu(x, slope)[:n] * slope)


def in_place_on_an_input(x, y):
    x.mul_(y).relu_()
    return x * 2


def write_through_a_view(x, y):
    total = x + y
    row = total[0]
    before = row * 3
    total[:, 1:] += y[:, :-1]
    total.mul_(2)
    return before, row + 1, total


def write_under_no_grad(x, y):
    product = x * y
    with torch.no_grad():
        product.clamp_(-0.5, 0.5)
        scale = product.sum()
    return product * scale, x.detach() * y


def views_and_strides(x, y):
    total = (x + y).t()
    return total, total[1:], x[0], (x * y)[:, ::2], (x - y).t().exp(), y.sum().expand(3)


def overlapping_windows(x, y):
    return torch.as_strided((x * y)[1:], (2, 2), (1, 1), 0) + 1


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, grad):
        return -3 * grad


def own_gradients(x, y):
    hooked = x * y
    hooked.register_hook(lambda grad: grad * 5)
    return Reversed.apply(hooked.sin()) + checkpoint(torch.cos, y * 2, use_reentrant=False)


def random_numbers_in_order(x, y):
    first = F.dropout(x.cumsum(0))
    return first + torch.randperm(4), F.dropout(y) + torch.rand(4)


def torch_func(x, y):
    return torch.vmap(torch.dot)(x, y), torch.func.jvp(torch.sin, (x * 2,), (y,))[1] * 2


@pytest.mark.parametrize(
    "function",
    [
        in_place_on_an_input, write_through_a_view, write_under_no_grad, views_and_strides,
        overlapping_windows, own_gradients, random_numbers_in_order, torch_func,
    ],
)  # fmt: skip
def test_what_a_program_can_see_is_as_in_eager_pytorch(function):
    agrees(function, (3, 4), (3, 4))


def test_results_own_their_memory_unless_they_are_views():
    x = torch.ones(4, requires_grad=True)
    fast = compiled(lambda x: (x.exp(), x.exp(), x.clone(), x.detach()[1:]))
    first, second, clone, view = fast(x)
    for y in (first, clone):
        y.detach().zero_()
    fast(x * 2)
    assert_close((second, x), (torch.ones(4).exp(), torch.ones(4)))
    second.sum().backward()
    assert_close(x.grad, torch.ones(4).exp())
    assert view.data_ptr() == x[1:].data_ptr()


def test_inputs_that_share_memory_see_each_others_writes():
    def function(x, y):
        x.add_(1)
        return y * 2

    fast = compiled(function)
    for shares in (False, True, False):
        x = torch.zeros(4)
        assert fast(x, x[:] if shares else torch.zeros(4)).tolist() == [2.0 * shares] * 4


def test_what_is_left_makes_as_few_pieces_as_possible():
    def branches(x, y):
        first = (x * 2).cumsum(0) + 1
        second = (y * 3).cumsum(1) + 2
        return (first * second).sin()

    report = agrees(branches, (3, 4), (3, 4), pieces=2)
    assert "2 x cumsum: aten.cumsum.default: msops has no such operator" in repr(report)
    assert report.share == 6 / 8
    assert "waits for" in repr(report.plans[0])


def test_a_wrapped_operator_joins_the_graph():
    pool = wrap(ms.ops.MaxPool(kernel_size=2, strides=2))
    scaled = wrap(lambda x, factor: ms.ops.tanh(x * factor))
    report = agrees(lambda x: scaled(pool(x * x), 0.3) + 1, (1, 2, 4, 4), pieces=1)
    assert not report.left
    assert "MaxPool" in [step.op.name for step in report.plans[0].steps]


def test_an_accelerated_model():
    model, twin = twins()
    fast, x = compiled(accelerate(twin, convolution=True, always=True)), images()
    assert_close(fast(x), model(x))
    assert not explain(fast, x).left


@pytest.mark.parametrize("network", [Residual, Mobile])
def test_autocast_gives_pytorchs_dtypes(network):
    model, x = network().eval(), images().float()
    twin, exact = copy.deepcopy(model), model(x)
    with torch.autocast("cpu", torch.bfloat16):
        expected, actual = model(x), compiled(twin)(x)
        assert not explain(compiled(twin), x).left
    assert actual.dtype is expected.dtype
    assert (actual - exact).abs().max() <= 2 * (expected - exact).abs().max()
    actual.sum().backward()
    assert {gradient.dtype for gradient in gradients(twin)} == {torch.float32}


def test_autocast_inside_the_graph():
    def mixed(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            y = torch.einsum("ij,kj->ik", x, w)
        return y, x @ w.T

    x, w = torch.randint(-3, 3, (2, 3, 4)).float()
    assert_close(compiled(mixed)(x, w), mixed(x, w))


def test_freezing_takes_a_snapshot_for_each_compile_and_each_model():
    (model, other), x = twins(), images()
    nn.init.normal_(other.eval().out.weight)
    frozen, before = compiled(model.eval(), freeze=True), copy.deepcopy(model)
    assert_close(frozen(x), model(x))
    assert not frozen(x).requires_grad
    with torch.no_grad():
        model.stem[0].weight.mul_(2)
        model.stem[1].running_mean.add_(1)
    for x in (images(), images(4)):
        assert_close(compiled(model, freeze=True)(x), model(x))
        assert_close(compiled(other, freeze=True)(x), other(x))
        assert_close(frozen(x), before(x))


def test_a_frozen_model_gives_the_gradient_of_its_input_and_runs_in_inference_mode():
    model, x = Residual().double().eval(), images().requires_grad_()
    frozen = compiled(model, freeze=True)
    with torch.inference_mode():
        assert_close(frozen(x.clone()), model(x))
    assert_close(*(torch.autograd.grad(f(x).square().sum(), x) for f in (frozen, model)))


def test_a_frozen_model_goes_when_it_is_dropped():
    model = Residual().double().eval()
    frozen, weight = compiled(model, freeze=True), weakref.ref(model.out.weight)
    frozen(images())
    del model, frozen
    torch.compiler.reset()
    gc.collect()
    gc.collect()
    assert weight() is None


def test_bad_options_and_a_frozen_model_in_training_are_refused():
    model, x = Residual().double(), images()
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(RuntimeError, match=r"cannot update.*Call eval\(\)"):
        compiled(model, freeze=True)(x)
    assert_close(model.state_dict(), before)
    with pytest.raises(Exception, match=r"'options' must be.*'freeze'.*'frozen'"):
        compiled(model, frozen=True)(x)
    with pytest.raises(ValueError, match="'compiled' must be a result of"):
        explain(model, x)


def test_cuda_tensors_stay_with_pytorch_with_one_warning():
    from torch._subclasses.fake_tensor import FakeTensorMode

    from msops.bridges.torch.compile.backend import backend

    module = torch.fx.symbolic_trace(lambda x: (x * 2,))
    with FakeTensorMode(), pytest.warns(ms.MsopsWarning, match="CUDA") as caught:
        x = torch.empty(3, device="cuda")
        assert all(backend(module, [x])(x)[0].is_cuda for _ in range(2))
    assert len(caught) == 1


def test_kernels_obey_set_num_threads():
    seen, threads = [], torch.get_num_threads()

    class Spy(ms.KernelMod):
        def launch(self, inputs, workspace, outputs):
            seen.append(cores.selected.get())
            outputs[0][...] = inputs[0]

    ms.register_infer_type("ThreadSpy")(lambda op, x: x.dtype)
    ms.register_infer_shape("ThreadSpy")(lambda op, x: x.shape)
    ms.register_kernel("ThreadSpy", backend="reference", dtypes=[ms.float32])(Spy)
    spy = wrap(ms.ops.Primitive("ThreadSpy"))
    try:
        torch.set_num_threads(1)
        compiled(lambda x: spy(x) + 1)(torch.ones(3))
    finally:
        torch.set_num_threads(threads)
    assert seen == [b"\x01\x00"]


def test_a_long_compile_says_what_it_is_doing(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0.001)
    monkeypatch.setenv("MSOPS_CACHE_DIR", str(tmp_path))
    said = []

    def build(file):
        for _ in range(1000):
            said.append(capsys.readouterr().err)
            if "building" in said[-1]:
                break
            time.sleep(0.01)
        file.touch()

    with progress.announcing("compiling kernels"):
        progress.cache.fetch("slow.so", [], build)
    assert "msops: compiling kernels" in said[-1]
    assert f"building slow.so, which later runs will find in {tmp_path}" in said[-1]


def test_the_name_needs_no_import_and_data_parallel_training_matches_eager_pytorch():
    assert torchrun("tests.bridges.compile.data_parallel").count("matches") == 2
