"""timm's and MONAI's models through `torch.compile`, against eager PyTorch: `make test-models`."""

import pytest
import torch

import msops as ms
from benchmarks.models import zoo
from benchmarks.models.works import MODELS
from examples import torch_compile
from tests.bridges.compile.networks import assert_all_ours, inference_error, training_errors

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore")]

# Small images, since PyTorch's float64 convolution is slow.
TIMM = """
beit_base_patch16_224:depth=2 cait_xxs24_224:depth=2 coat_lite_tiny convit_tiny
convnextv2_atto cspresnet50 darknet17 deit_tiny_distilled_patch16_224:depth=3 dla34 dpn68
edgenext_xx_small efficientvit_b0 ese_vovnet19b_dw eva02_tiny_patch14_224:depth=2 fastvit_t8
focalnet_tiny_srf gcresnext26ts ghostnet_050 gmlp_ti16_224 hgnetv2_b0
hrnet_w18_small inception_next_atto lcnet_050 legacy_xception mixnet_s mnasnet_small mobilenetv2_050
mobilenetv4_conv_small mobileone_s0 mobilevit_xxs nf_regnet_b0 poolformer_s12 pvt_v2_b0 regnety_002
repvgg_a0 res2net50_48w_2s resnest14d resnetblur18 resnetv2_18 resnext26ts rexnet_100 selecsls42b
skresnet18 starnet_s050 swin_tiny_patch4_window7_224 tf_efficientnetv2_b0
vit_tiny_patch16_224:depth=3 xcit_nano_12_p16_224:depth=2 eca_nfnet_l0 levit_128s
maxvit_pico_rw_256 halonet26t
"""
FIXED_SIZES = {"convit_tiny": 224, "levit_128s": 224, "maxvit_pico_rw_256": 256, "halonet26t": 256}
TO_TWO = {"in_channels": 1, "out_channels": 2}
MONAI = {
    "AttentionUnet": ([32, 32], {**TO_TWO, "channels": [8, 16, 32], "strides": [2, 2]}),
    "BasicUNetPlusPlus": ([32, 32], {"features": [8, 8, 16, 16, 32, 8]}),
    "DynUNet": ([16] * 3, {
        **TO_TWO, "kernel_size": [3] * 3, "strides": [1, 2, 2], "upsample_kernel_size": [2, 2],
    }),
    "HighResNet": ([48], {}),
    "SegResNet": ([16] * 3, {"dropout_prob": 0.2}),
    "VNet": ([32, 32], {}),
}  # fmt: skip


def timm_entry(text):
    name, *settings = text.split(":")
    kwargs = {key: int(value) for key, value in (each.split("=") for each in settings)}
    side = FIXED_SIZES.get(name, 224 if "224" in name or "coat" in name else 96)
    return {"name": name, "from": "timm", "x": [3, side, side], "kwargs": kwargs}


def monai_entry(name):
    sizes, kwargs = MONAI[name]
    kwargs = {"spatial_dims": len(sizes), **kwargs}
    return {"name": name, "from": "monai", "class": name, "x": [1, *sizes], "kwargs": kwargs}


OTHERS = [*map(timm_entry, TIMM.split()), *map(monai_entry, MONAI)]


def check(entry, capsys):
    """Returns the reports of frozen inference and of training."""
    torch.compiler.reset()
    model = zoo.build(entry)
    error, frozen = inference_error(model, zoo.sample(entry, 1), freeze=True)
    torch.compiler.reset()
    errors, training = training_errors(model, zoo.sample(entry, 2))
    with capsys.disabled():
        print(
            f"\n{entry['name']:32} msops took {frozen.share:6.1%} in {len(frozen.plans)} graphs, "
            f"{training.share:6.1%} in {len(training.plans)} for training; "
            f"error {error:.0e}, gradients {errors[1]:.0e}",
            *sorted({left.operator for left in frozen.left + training.left}),
            end=" ",
        )
    assert error <= 1e-4
    # Some models compute a part in float32, whatever their own dtype.
    dtypes = {y.dtype for plan in training.plans for step in plan.steps for y in step.outputs}
    assert max(errors) <= (1e-4 if ms.float32 in dtypes else 1e-8)
    return frozen, training


@pytest.mark.parametrize("name", MODELS)
def test_each_graph_of_the_benchmarks_models_is_all_ours(name, capsys):
    for report in check(MODELS[name], capsys):
        assert_all_ours(report)


@pytest.mark.parametrize("entry", OTHERS, ids=lambda entry: entry["name"])
def test_other_architectures(entry, capsys):
    check(entry, capsys)


def test_the_example_recognises_its_photograph(capsys):
    torch_compile.main([])
    _, likeliest, *_, theirs, ours = capsys.readouterr().out.splitlines()
    assert likeliest.endswith("military uniform")
    assert theirs.startswith("PyTorch: ") and ours.startswith("msops: ")
