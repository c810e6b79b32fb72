import copy
import pickle
import warnings

import pytest

from msops import MsopsWarning

torch = pytest.importorskip("torch")
nn = torch.nn

from msops.bridges.torch import accelerate, restore  # noqa: E402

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
    nn.ConvTranspose1d(4, 2, 3, 2, 1, output_padding=1),
    nn.ConvTranspose2d(4, 6, (3, 2), (1, 2), (2, 0), (1, 1), groups=2, dilation=(2, 1)),
    nn.ConvTranspose3d(4, 2, 2, 2, bias=False),
]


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
@pytest.mark.parametrize("layer", [*MATCHED[:7], MATCHED[8], MATCHED[11]], ids=str)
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
    with pytest.warns(MsopsWarning, match="changed nothing") as caught:
        model = accelerate(nn.Sequential(*layers), convolution=True)
    assert [type(layer) for layer in model] == kinds
    (warning,) = caught
    assert warning.filename == __file__
    for reason in ("1 Doubled (a subclass", "return_indices", "2 MaxPool2d (padding", "1 Adaptive"):
        assert reason in str(warning.message)


def test_it_warns_only_if_no_layer_runs_on_msops():
    model = nn.Sequential(nn.Conv2d(1, 1, 3), nn.Conv2d(1, 1, 3))
    with pytest.warns(MsopsWarning, match=r"2 Conv2d \(it needs convolution=True\)"):
        assert type(accelerate(model)[0]) is nn.Conv2d
    with pytest.warns(MsopsWarning, match="no pooling or convolution layer"):
        accelerate(nn.Linear(1, 1))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        accelerate(accelerate(model, convolution=True))


@pytest.mark.parametrize("kind", [nn.Conv2d, nn.ConvTranspose2d])
def test_the_threshold_counts_output_channels(launches, kind):
    x = torch.ones(1, 16, 24, 24)
    accelerate(kind(16, 2, 3), convolution=True)(x)
    assert launches == []
    accelerate(kind(16, 512, 3), convolution=True)(x)
    assert launches != []


def test_a_transposed_convolution_takes_an_output_size():
    theirs, x = nn.ConvTranspose2d(4, 2, 3, 2), torch.randn(1, 4, 3, 3)
    ours = accelerate(copy.deepcopy(theirs), convolution=True, always=True)
    torch.testing.assert_close(ours(x, output_size=(8, 7)), theirs(x, output_size=(8, 7)))


def test_restore_leaves_nothing_of_msops(launches):
    model, x = copy.deepcopy(nn.ModuleList(MATCHED)), sample(MATCHED[8]).float()
    before = [(layer, type(layer), set(vars(layer))) for layer in model]
    assert restore(accelerate(model, convolution=True, always=True)) is model
    assert [(layer, type(layer), set(vars(layer))) for layer in model] == before
    assert b"msops" not in pickle.dumps(model)

    layer = accelerate(model[8], convolution=True, always=True)
    expected = nn.utils.parametrizations.weight_norm(layer)(x)
    launches.clear()
    torch.testing.assert_close(restore(layer)(x), expected)
    assert launches == []
    assert type(nn.utils.parametrize.remove_parametrizations(layer, "weight")) is nn.Conv2d


def test_what_the_first_release_pickled_still_opens(launches):
    layer, x = accelerate(nn.MaxPool2d(2), always=True), torch.rand(1, 2, 4, 4)
    now, then = b"msops.bridges.torch.layers", b"msops.bridges.torch_layers"
    data = pickle.dumps(layer)
    assert now in data
    torch.testing.assert_close(pickle.loads(data.replace(now, then))(x), nn.MaxPool2d(2)(x))
    assert launches == ["MaxPool"]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_the_profiler_sees_each_launch(mode):
    layer = accelerate(nn.MaxPool2d(2), always=True)
    with torch.profiler.profile() as profile, mode():
        layer(torch.rand(1, 2, 4, 4, requires_grad=True))
    assert [event.name for event in profile.events()].count("msops::launch") == 1


def test_a_tensor_subclass_keeps_its_type(launches):
    class Image(torch.Tensor):
        pass

    x = torch.rand(1, 2, 4, 4).as_subclass(Image)
    y = accelerate(nn.MaxPool2d(2), always=True)(x)
    assert type(y) is Image and torch.equal(y, nn.MaxPool2d(2)(x))
    assert launches == ["MaxPool"]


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


def test_a_model_compiles(launches):
    layers = nn.Conv2d(4, 2, 3), nn.ConvTranspose2d(2, 2, 2, 2), nn.MaxPool2d(2), nn.AvgPool2d(2)
    theirs = nn.Sequential(*layers).double()
    ours = accelerate(copy.deepcopy(theirs), convolution=True, always=True)
    ours.compile(fullgraph=True, backend="aot_eager")
    x = sample(theirs[0])
    torch.testing.assert_close(step(ours, x), step(theirs, x))
    if torch.__version__ >= "2.13":  # Some older ones cannot tell a compile from an export.
        assert {"Conv2D", "MaxPool", "AvgPoolGrad", "Conv2DTranspose"} <= set(launches)
