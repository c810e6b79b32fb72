"""mindcv's model files, imported unchanged on either library, and one model of each family."""

import importlib
import importlib.util
import sys
from types import ModuleType
from typing import NamedTuple

import numpy as np


class Model(NamedTuple):
    name: str
    size: int = 64  # Of the image. Larger only where the model is built for one size.
    # Scales BatchNorm's variances, where one ULP in the input would otherwise grow to 1e-4.
    damping: float = 1


# By the name of the family's file.
FAMILIES = {
    "bit": Model("BiT_resnet50"),
    "cait": Model("cait_xxs24_224", 224),
    "cmt": Model("cmt_tiny", 160),
    "coat": Model("coat_lite_tiny", 224),
    "convit": Model("convit_tiny", 224),
    "convnext": Model("convnextv2_atto"),
    "crossvit": Model("crossvit_9", 224),
    "densenet": Model("densenet121"),
    "dpn": Model("dpn92"),
    "edgenext": Model("edgenext_xx_small"),
    "efficientnet": Model("efficientnet_b0"),
    "ghostnet": Model("ghostnet_050"),
    "googlenet": Model("googlenet"),
    "halonet": Model("halonet_50t", 256),
    "hrnet": Model("hrnet_w32", damping=1.5),
    "inceptionv3": Model("inception_v3", 75),
    "inceptionv4": Model("inception_v4", 75),
    "mae": Model("mae_b_16_224_finetune", 224),
    "mixnet": Model("mixnet_s"),
    "mlpmixer": Model("mlp_mixer_s_p32", 224),
    "mnasnet": Model("mnasnet_050"),
    "mobilenetv1": Model("mobilenet_v1_025"),
    "mobilenetv2": Model("mobilenet_v2_035_96"),
    "mobilenetv3": Model("mobilenet_v3_small_075"),
    "mobilevit": Model("mobilevit_xx_small"),
    "nasnet": Model("nasnet_a_4x1056"),
    "pit": Model("pit_ti", 224),
    "pnasnet": Model("pnasnet"),
    "poolformer": Model("poolformer_s12"),
    "pvt": Model("pvt_tiny", 224),
    "pvtv2": Model("pvt_v2_b0"),
    "regnet": Model("regnet_x_200mf"),
    "repmlp": Model("repmlp_t224", 224),
    "repvgg": Model("repvgg_a0"),
    "res2net": Model("res2net50"),
    "resnest": Model("resnest14"),
    "resnet": Model("resnet18"),
    "resnetv2": Model("resnetv2_50"),
    "rexnet": Model("rexnet_09"),
    "senet": Model("seresnet18"),
    "shufflenetv1": Model("shufflenet_v1_g3_05"),
    "shufflenetv2": Model("shufflenet_v2_x0_5"),
    "sknet": Model("skresnet18"),
    "squeezenet": Model("squeezenet1_1"),
    "swintransformer": Model("swin_tiny", 224),
    "swintransformerv2": Model("swinv2_tiny_window8", 256),
    "vgg": Model("vgg11", 224),
    "visformer": Model("visformer_tiny", 224),
    "vit": Model("vit_b_32_224", 224),
    "volo": Model("volo_d1", 224),
    "xception": Model("xception"),
    "xcit": Model("xcit_tiny_12_p16_224", 224),
}
# Unlike families, whose checkpoints pass from MindSpore to msops.
COMPARED = (
    "convnext", "crossvit", "edgenext", "efficientnet", "googlenet", "mobilenetv3", "mobilevit",
    "pit", "pvtv2", "regnet", "resnest", "shufflenetv2",
)  # fmt: skip


def import_models(library):
    """`mindcv.models`, in whose files `mindspore` is `library`.

    The `__init__.py` files above it are not run, as they load mindcv's data and training code.
    """
    package = ModuleType("mindcv")
    package.__path__ = importlib.util.find_spec("mindcv").submodule_search_locations
    download = ModuleType("mindcv.utils.download")  # Only for pretrained weights.
    download.DownLoad = download.get_default_download_root = None
    sys.modules |= {"mindcv": package, download.__name__: download}

    importlib.import_module(f"{library.__name__}.numpy")
    renamed = {
        "mindspore" + name.removeprefix("msops"): module
        for name, module in sys.modules.items()
        if name.partition(".")[0] == library.__name__ == "msops"
    }
    displaced = {name: sys.modules[name] for name in renamed.keys() & sys.modules.keys()}
    sys.modules |= renamed
    try:
        return importlib.import_module("mindcv.models")
    finally:
        for name in renamed:
            del sys.modules[name]
        sys.modules |= displaced


def build(library, models, family):
    """The family's model in inference mode, in which every Parameter affects the result.

    A scale that starts at zero would hide the branch before it, so each Parameter that starts as
    one value is filled at random.
    """
    library.set_seed(0)
    net = models.model_entrypoint(FAMILIES[family].name)(num_classes=1000)
    random = np.random.default_rng(0)
    for path, parameter in net.parameters_and_names():
        values = parameter.asnumpy()
        if values.dtype.kind == "f" and values.min() == values.max():
            is_scale = values.max() != 0 or "gamma" in path
            low, high = (0.5, 1.0) if is_scale else (-0.1, 0.1)
            filled = random.uniform(low, high, values.shape).astype(values.dtype)
            parameter.set_data(library.Tensor(filled))
    _draw_statistics(
        library, net, images(library, family, seed=2, count=4), random, FAMILIES[family].damping
    )
    return net


def _draw_statistics(library, net, batch, random, damping):
    """Draws BatchNorm's statistics around those of a batch.

    With any others the signal fades layer by layer, until the logits are only the last biases.
    """
    norms = [cell for _, cell in net.cells_and_names() if hasattr(cell, "moving_variance")]
    net.set_train(False)
    for norm in norms:
        norm.set_train(True)
        for statistic in (norm.moving_mean, norm.moving_variance):
            statistic.set_data(library.Tensor(np.zeros(statistic.shape, np.float32)))
    if norms:
        net(batch)
    net.set_train(False)
    for norm in norms:
        share = min(norm.momentum, 1 - norm.momentum)  # Of the batch, in a running value.
        mean, variance = norm.moving_mean.asnumpy() / share, norm.moving_variance.asnumpy() / share
        variance = (0.8 * variance + 0.2 * variance.mean()) if variance.any() else variance + 1
        mean += np.sqrt(variance) * random.uniform(-0.1, 0.1, mean.shape)
        variance *= damping * random.uniform(1, 1.25, mean.shape)
        norm.moving_mean.set_data(library.Tensor(mean))
        norm.moving_variance.set_data(library.Tensor(variance))


def images(library, family, seed=1, count=2):
    size = FAMILIES[family].size
    shape = (count if size < 100 else count // 2, 3, size, size)
    return library.Tensor(np.random.default_rng(seed).standard_normal(shape, np.float32))
