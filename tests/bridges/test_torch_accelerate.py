import copy
import pickle

import pytest

from msops.runtime.graph.program import Program

torch = pytest.importorskip("torch")
nn = torch.nn

from msops.bridges.torch import accelerate  # noqa: E402

MATCHED = [
    nn.MaxPool1d(3, 2, 1),
    nn.MaxPool2d([3, 2], ceil_mode=True),
    nn.MaxPool2d(2, 1, dilation=2),
    nn.MaxPool3d(3, 2, (0, 1, 1), ceil_mode=True),
    nn.AvgPool1d(3, 2, 1, count_include_pad=False),
    nn.AvgPool2d(3, 2, 1, ceil_mode=True),
    nn.AvgPool3d(2, divisor_override=3),
    nn.Conv1d(4, 2, 4, padding="same"),
    nn.Conv2d(4, 6, (3, 2), (1, 2), (2, 1), dilation=(2, 1), groups=2),
    nn.Conv3d(4, 2, 2, bias=False, padding="valid"),
]


@pytest.fixture
def launches(monkeypatch):
    names, run = [], Program.run

    def recorded(program, *arguments):
        names.extend(node.op.name for node in program.graph.nodes)
        return run(program, *arguments)

    monkeypatch.setattr(Program, "run", recorded)
    return names


def sample(layer):
    rank = int(type(layer).__name__[-2])
    torch.manual_seed(0)
    # Few different values, so that windows have ties.
    return torch.randint(-2, 3, (2, 4, *(6, 7, 8)[:rank])).double()


def step(model, x):
    x = x.detach().requires_grad_()
    y = model(x)
    return y, torch.autograd.grad(y.sin().sum(), [x, *model.parameters()])


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("layer", MATCHED, ids=str)
def test_a_swapped_layer_matches(launches, layer, channels_last):
    theirs, x = copy.deepcopy(layer).double(), sample(layer)
    if channels_last and x.dim() > 3:
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    ours = accelerate(copy.deepcopy(theirs), convolution=True, always=True)
    result, expected = step(ours, x), step(theirs, x)
    torch.testing.assert_close(result, expected)
    assert result[0].is_contiguous() == x.is_contiguous()
    assert len(launches) >= 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("layer", [*MATCHED[:7], MATCHED[8]], ids=str)
def test_autocast_gives_pytorchs_dtype(layer, dtype):
    ours = accelerate(copy.deepcopy(layer), convolution=True, always=True)
    x = sample(layer).to(dtype)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(ours(x), layer(x), rtol=2**-6, atol=2**-7)


def test_what_cannot_be_matched_is_left_alone():
    class Doubled(nn.MaxPool2d):
        def forward(self, x):
            return 2 * super().forward(x)

    layers = [
        Doubled(2),
        nn.MaxPool2d(2, return_indices=True),
        nn.MaxPool2d(2, padding=2),
        nn.MaxPool2d(2, padding=1, dilation=3),
        nn.MaxPool2d(0),
        nn.AvgPool2d(2, divisor_override=-1),
        nn.AdaptiveAvgPool2d(1),
        nn.Conv2d(1, 1, 3, padding=1, padding_mode="reflect"),
        nn.utils.parametrizations.weight_norm(nn.Conv2d(1, 1, 3)),
    ]
    kinds = [type(layer) for layer in layers]
    assert [type(layer) for layer in accelerate(nn.Sequential(*layers), convolution=True)] == kinds
    assert type(accelerate(nn.Conv2d(1, 1, 3))) is nn.Conv2d


def test_small_and_unusual_inputs_stay_with_pytorch(launches):
    pool, large = accelerate(nn.MaxPool2d(2)), torch.ones(2, 4, 256, 256)
    for x in (torch.ones(1, 1, 4, 4), large[0], large.long()):
        torch.testing.assert_close(pool(x), nn.MaxPool2d(2)(x))
    assert launches == []
    pool(large)
    pool.return_indices = True
    assert len(pool(large)) == 2
    assert launches == ["MaxPool"]


def test_the_model_is_otherwise_untouched():
    model = nn.Sequential(nn.Conv2d(4, 2, 3), nn.ReLU(inplace=True), nn.Sequential(nn.AvgPool2d(2)))
    x, before, calls = torch.randn(2, 4, 8, 8), model.state_dict(keep_vars=True), []
    expected = model(x)
    hook = model[2][0].register_forward_hook(lambda *_: calls.append(1))
    assert accelerate(accelerate(model, convolution=True, always=True)) is model
    after = model.state_dict(keep_vars=True)
    assert list(after) == list(before)
    assert all(after[name] is before[name] for name in before)
    model(x).sum().backward()
    hook.remove()
    assert calls == [1]
    torch.testing.assert_close(pickle.loads(pickle.dumps(model))(x), expected)


def test_a_model_compiles_and_exports(launches):
    theirs = nn.Sequential(nn.Conv2d(4, 2, 3), nn.MaxPool2d(2), nn.AvgPool2d(2)).double()
    ours = accelerate(copy.deepcopy(theirs), convolution=True, always=True)
    ours.compile(fullgraph=True, backend="aot_eager")
    x = sample(theirs[0])
    torch.testing.assert_close(step(ours, x), step(theirs, x))
    assert {"Conv2D", "MaxPool", "AvgPoolGrad", "Conv2DBackpropFilter"} <= set(launches)
    exported = torch.export.export(ours[1], (x,)).run_decompositions().module()
    torch.testing.assert_close(step(exported, x), step(theirs[1], x))
