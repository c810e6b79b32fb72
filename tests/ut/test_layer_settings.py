"""A setting that is assigned gives the layer that would have been made with it, or raises."""

import inspect

import numpy as np
import pytest

import msops as ms
from msops import Parameter, Tensor, nn

CONV = {"in_channels": 4, "out_channels": 4, "kernel_size": 3, "pad_mode": "pad", "stride": 2}
POOL = {"kernel_size": 3, "stride": 2, "pad_mode": "pad", "padding": 1}
LAYERS = {
    **{f"Conv{n}d": (CONV, n + 2) for n in (1, 2, 3)},
    **{f"Conv{n}dTranspose": (CONV, n + 2) for n in (1, 2, 3)},
    "LPPool2d": ({"norm_type": 2, "kernel_size": 3, "stride": 2}, 4),
    **{f"{kind}Pool{n}d": (POOL, n + 2) for kind in ("Max", "Avg") for n in (1, 2, 3)},
    **{f"BatchNorm{n}d": ({"num_features": 4}, n + 2) for n in (1, 2, 3)},
    "Dense": ({"in_channels": 4, "out_channels": 3}, 2),
    "Flatten": ({}, 4),
    "Pad": ({"paddings": ((1, 0),)}, 1),
}
OTHER_VALUES = {
    "stride": 1, "padding": 2, "dilation": 2, "kernel_size": 4, "pad_mode": "same", "group": 2,
    "output_padding": 1, "ceil_mode": True, "return_indices": True, "count_include_pad": False,
    "divisor_override": 5, "eps": 0.5, "momentum": 0.25, "affine": False, "activation": "tanh",
    "use_batch_statistics": False, "start_dim": 2, "end_dim": 2, "paddings": ((2, 3),),
    "norm_type": 4,
    "mode": "REFLECT", "in_channels": 8, "out_channels": 8, "num_features": 8, "dtype": ms.float64,
}  # fmt: skip
ABOUT_PARAMETERS = {"in_channels", "out_channels", "num_features", "group", "has_bias", "dtype"}
CASES = [(name, key) for name in LAYERS for key in inspect.signature(getattr(nn, name)).parameters]


@pytest.fixture(autouse=True)
def reference():
    with ms.use_backend("reference"):
        yield


def other_value(kind, setting):
    default = inspect.signature(kind).parameters[setting].default
    if setting == "data_format":
        return f"N{(default or 'NCHW')[2:]}C"
    return not default if setting == "has_bias" else OTHER_VALUES.get(setting, "ones")


def outcome(layer, x):
    y = layer.set_train()(x)
    tensors = (*(y if isinstance(y, tuple) else [y]), *layer.get_parameters())
    return [t.tolist() for t in tensors], len(layer.trainable_params())


@pytest.mark.parametrize(("name", "setting"), CASES)
def test_every_argument_takes_effect_or_raises(mode, name, setting):
    kind, (arguments, rank) = getattr(nn, name), LAYERS[name]
    x = Tensor(np.random.default_rng(0).normal(size=(4,) * rank), ms.float32)
    if name.startswith("Conv"):
        x = Tensor(np.random.default_rng(0).normal(size=(2, 4) + (6,) * (rank - 2)), ms.float32)
    layer, value = kind(**arguments), other_value(kind, setting)
    layer.set_train()(x)
    try:
        expected = kind(**arguments | {setting: value})
    except ValueError:
        expected = None
    shapes_weight = name.startswith("Conv") and setting in ("kernel_size", "data_format")
    if expected is None or shapes_weight or setting in ABOUT_PARAMETERS or "_init" in setting:
        with pytest.raises(ValueError, match=r"For '|does not support"):
            setattr(layer, setting, value)
        expected = kind(**arguments)
    else:
        setattr(layer, setting, value)
    ms.load_param_into_net(expected, layer.parameters_dict())
    assert outcome(layer, x) == outcome(expected, x)


@pytest.mark.parametrize("kind", [nn.Conv2d, nn.Conv2dTranspose, nn.Dense])
def test_a_bias_can_be_added_and_removed(mode, kind):
    layer = kind(1, 1, *[1] * (kind is not nn.Dense), weight_init="ones", has_bias=False)
    x = np.ones((1, 1, 1, 1), np.float32)
    assert layer(x).item() == 1
    layer.bias = Parameter([2.0])
    assert (layer(x).item(), layer.has_bias) == (3, True)
    layer.bias = None
    assert (layer(x).item(), layer.has_bias) == (1, False)


def test_sizes_can_follow_a_replaced_weight():
    conv = nn.Conv1d(4, 4, 3)
    conv.weight = Parameter(np.ones((2, 3, 1, 1), np.float32))
    conv.in_channels, conv.out_channels, conv.kernel_size = 3, 2, 1
    assert conv(np.ones((1, 3, 1), np.float32)).tolist() == [[[3], [3]]]


def test_the_parts_of_a_training_step_can_be_replaced(mode):
    net = nn.Dense(1, 1, "zeros", has_bias=False)
    loss = nn.WithLossCell(net, nn.MSELoss())
    step = nn.TrainOneStepCell(loss, nn.SGD(net.trainable_params(), 1.0))
    batch = Tensor([[1.0]]), Tensor([[0.0]])
    step(*batch)
    loss.loss_fn, step.sens = (lambda y, label: y.sum()), 4
    step(*batch)
    assert net.weight.item() == -4
    with pytest.raises(ValueError, match="'sens'"):
        step.sens = 0
