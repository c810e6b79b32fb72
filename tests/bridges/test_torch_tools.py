"""Under PyTorch's exporters, tracers and transformations, an accelerated layer is PyTorch's own."""

import copy
import io

import pytest

torch = pytest.importorskip("torch")
nn = torch.nn

from msops.bridges.torch import accelerate  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def pair(rank=2, **options):
    """A model of every kind of layer, and its accelerated copy."""
    conv, norm, up, most, mean = (
        getattr(nn, f"{kind}{rank}d")
        for kind in ("Conv", "BatchNorm", "ConvTranspose", "MaxPool", "AvgPool")
    )
    torch.manual_seed(0)
    theirs = nn.Sequential(conv(2, 3, 3), norm(3), nn.ReLU(), up(3, 2, 2, 2), norm(2), most(2))
    theirs.append(mean(2)).eval()
    return theirs, accelerate(copy.deepcopy(theirs), convolution=True, **options)


def images(batch=2, rank=2):
    return torch.randn(batch, 2, *(6,) * rank)


def reloaded(save, load, saved):
    save(saved, file := io.BytesIO())
    return load(io.BytesIO(file.getvalue()))


def exported(model, x, strict=False):
    batch = ({0: torch.export.Dim("batch", max=1 << 20)},)
    program = torch.export.export(model, (x,), dynamic_shapes=batch, strict=strict)
    return reloaded(torch.export.save, torch.export.load, program).module()


def in_onnx_runtime(model, x):
    import onnxruntime

    names = {"input_names": ["x"], "dynamic_axes": {"x": [0]}}
    torch.onnx.export(model, (x,), file := io.BytesIO(), dynamo=False, **names)
    session = onnxruntime.InferenceSession(file.getvalue())
    return lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0])


def fused(model, x):
    return torch.ao.quantization.fuse_modules(model, [["0", "1", "2"], ["3", "4"]])


TOOLS = {
    "export": exported,
    "strict export": lambda model, x: exported(model, x, strict=True),
    "onnx": in_onnx_runtime,
    "script": lambda model, x: reloaded(torch.jit.save, torch.jit.load, torch.jit.script(model)),
    "trace": lambda model, x: reloaded(torch.jit.save, torch.jit.load, torch.jit.trace(model, x)),
    "fx": lambda model, x: torch.fx.symbolic_trace(model),
}


@pytest.mark.parametrize("always", [True, False])
@pytest.mark.parametrize("tool", TOOLS.values(), ids=TOOLS)
def test_what_a_tool_makes_needs_no_msops(launches, tool, always):
    theirs, ours = pair(always=always)
    made, x = tool(ours, images()), images(3)
    launches.clear()  # A tool may call the model to check its work.
    torch.testing.assert_close(made(x), theirs(x))
    assert launches == []
    ours(x)
    assert bool(launches) == always  # The model itself is still accelerated.


@pytest.mark.parametrize("rank", [1, 3])
@pytest.mark.parametrize("tool", ["script", "fx"])
def test_the_other_ranks(tool, rank):
    (theirs, ours), x = pair(rank, always=True), images(rank=rank)
    torch.testing.assert_close(TOOLS[tool](ours, x)(x), theirs(x))


class Upsampler(nn.Module):
    def __init__(self):
        super().__init__()
        self.pool, self.up = nn.MaxPool2d(3, 2), nn.ConvTranspose2d(2, 2, 3, 2)

    def forward(self, x):
        return self.up(self.pool(x), output_size=x.size())


@pytest.mark.parametrize("tool", ["script", "fx"])
def test_an_output_size_that_is_worked_out(tool):
    theirs, x = Upsampler(), images()
    ours = accelerate(copy.deepcopy(theirs), convolution=True, always=True)
    torch.testing.assert_close(TOOLS[tool](ours, x)(x), theirs(x))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_fuse_modules(rank):
    (theirs, ours), x = pair(rank, always=True), images(rank=rank)
    torch.testing.assert_close(fused(ours, x)(x), theirs(x))
    assert str(fused(ours, x)[:5]) == str(fused(theirs, x)[:5])


def dual_weight(model, x):
    forward_ad, weight = torch.autograd.forward_ad, model[0].weight.detach()
    with forward_ad.dual_level():
        weights = {"0.weight": forward_ad.make_dual(weight, weight)}
        return forward_ad.unpack_dual(torch.func.functional_call(model, weights, x)).tangent


def compiled_jvp(model, x):
    torch.compiler.reset()
    return torch.compile(lambda x: torch.func.jvp(model, (x,), (x,)), backend="eager")(x)


JACOBIAN = torch.autograd.functional.jacobian
DERIVATIVES = {
    "jvp": lambda model, x: torch.func.jvp(model, (x,), (x,)),
    "compiled jvp": compiled_jvp,
    "dual weight": dual_weight,
    "jacfwd": lambda model, x: torch.func.jacfwd(model)(x),
    "jacrev": lambda model, x: torch.func.jacrev(model)(x),
    "hessian": lambda model, x: torch.func.hessian(lambda x: model(x).square().sum())(x),
    "vectorized": lambda model, x: JACOBIAN(model, x, vectorize=True),
    "forward mode": lambda m, x: JACOBIAN(m[:2], x, vectorize=True, strategy="forward-mode"),
}


@pytest.mark.parametrize("derivative", DERIVATIVES.values(), ids=DERIVATIVES)
def test_every_kind_of_derivative(derivative):
    # PyTorch's BatchNorm does not support them all.
    theirs, ours = (nn.Sequential(m[0], m[3], *m[5:]).double() for m in pair(always=True))
    x = images(1).double()
    torch.testing.assert_close(derivative(ours, x), derivative(theirs, x))
