"""Classifies a photograph with pretrained ResNet-18, as a frozen graph.

    pip install huggingface_hub pillow matplotlib && pip install --no-deps timm
    python -m examples.resnet [PHOTO] [--weights FOLDER] [--labels FILE]

The default photograph is matplotlib's portrait of Grace Hopper, and the class names are timm's.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import numpy as np

import msops as ms
from examples.data import DataError, packaged_file, read_lines
from msops import nn

MODEL = "timm/resnet18.a1_in1k"
CLASSES = 1000
# How that model's training images were prepared.
SIDE, CROP_SHARE = 224, 0.95
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def conv(inputs: int, outputs: int, size: int, stride: int, data_format: str) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, "pad", size // 2, data_format=data_format)


class Block(nn.Cell):
    """Two 3 x 3 convolutions, with a shortcut around them."""

    def __init__(self, inputs: int, outputs: int, stride: int, data_format: str) -> None:
        super().__init__()
        self.conv1 = conv(inputs, outputs, 3, stride, data_format)
        self.bn1 = nn.BatchNorm2d(outputs, data_format=data_format)
        self.conv2 = conv(outputs, outputs, 3, 1, data_format)
        self.bn2 = nn.BatchNorm2d(outputs, data_format=data_format)
        self.relu = nn.ReLU()
        if stride == 1:
            self.downsample = nn.Identity()
        else:
            self.downsample = nn.SequentialCell(
                conv(inputs, outputs, 1, stride, data_format),
                nn.BatchNorm2d(outputs, data_format=data_format),
            )

    def construct(self, x: ms.Tensor) -> ms.Tensor:
        shortcut = self.downsample(x)
        x = self.relu(self.bn1(self.conv1(x)))
        return self.relu(self.bn2(self.conv2(x)) + shortcut)


class ResNet18(nn.Cell):
    """ImageNet logits for a batch of images in `data_format`. Its weights start out random."""

    def __init__(self, data_format: str = "NCHW") -> None:
        super().__init__()
        self.data_format = data_format

        def stage(inputs: int, outputs: int, stride: int) -> nn.SequentialCell:
            return nn.SequentialCell(
                Block(inputs, outputs, stride, data_format), Block(outputs, outputs, 1, data_format)
            )

        self.conv1 = conv(3, 64, 7, 2, data_format)
        self.bn1 = nn.BatchNorm2d(64, data_format=data_format)
        self.relu = nn.ReLU()
        self.pool = nn.MaxPool2d(3, 2, "pad", 1, data_format=data_format)
        self.layer1 = stage(64, 64, 1)
        self.layer2 = stage(64, 128, 2)
        self.layer3 = stage(128, 256, 2)
        self.layer4 = stage(256, 512, 2)
        self.fc = nn.Dense(512, CLASSES)

    def construct(self, x: ms.Tensor) -> ms.Tensor:
        x = self.pool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean(axis=(2, 3) if self.data_format == "NCHW" else (1, 2)))


def weights_file(folder: Path | None = None) -> Path:
    """`model.safetensors` in `folder`, or else from the model hub."""
    if folder is not None:
        return folder / "model.safetensors"
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(MODEL, "model.safetensors"))
    except Exception as error:  # The client raises its HTTP library's errors too.
        raise DataError(f"{MODEL} cannot be downloaded ({error}). Use --weights.") from error


def pytorch_name(name: str) -> str:
    """What PyTorch calls one of the network's Parameters."""
    layer, _, last = name.rpartition(".")
    renamed = {
        "gamma": "weight", "beta": "bias",
        "moving_mean": "running_mean", "moving_variance": "running_var",
    }  # fmt: skip
    return f"{layer}.{renamed.get(last, last)}"


def pretrained(file: Path, data_format: str = "NCHW") -> ResNet18:
    net, stored, values = ResNet18(data_format), ms.load_checkpoint(file), {}
    for parameter in net.get_parameters():
        name = pytorch_name(parameter.name)
        if name not in stored:
            raise DataError(f"{file} is not a ResNet-18: it has no '{name}'.")
        value = stored[name].asnumpy()
        is_filter = value.ndim == 4 and data_format == "NHWC"
        values[parameter.name] = value.transpose(0, 2, 3, 1) if is_filter else value
    ms.load_param_into_net(net, values)
    return net


def read_photo(file: Path) -> np.ndarray:
    """The middle of a picture, scaled and normalized: float32, (1, 3, 224, 224)."""
    from PIL import Image, ImageOps

    with Image.open(file) as opened:
        photo = ImageOps.exif_transpose(opened).convert("RGB")
    half, x, y = min(photo.size) * CROP_SHARE / 2, photo.width / 2, photo.height / 2
    middle = (x - half, y - half, x + half, y + half)
    pixels = np.asarray(photo.resize((SIDE, SIDE), Image.Resampling.BICUBIC, middle))
    return ((pixels / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None].astype(np.float32, "C")


def sample_photo() -> Path:
    return packaged_file("matplotlib", "mpl-data/sample_data/grace_hopper.jpg")


def class_names(file: Path | None = None) -> list[str]:
    """The lines of `file`, or else timm's names, or else numbers."""
    if file is not None:
        names = read_lines(file)
        if len(names) != CLASSES:
            raise DataError(f"{file} must have {CLASSES} names, one a line, but has {len(names)}.")
        return names
    try:
        synsets = packaged_file("timm", "data/_info/imagenet_synsets.txt").read_text("utf-8")
        lemmas = packaged_file("timm", "data/_info/imagenet_synset_to_lemma.txt").read_text("utf-8")
    except DataError as error:
        print(f"Showing class numbers, since {error}", file=sys.stderr)
        return [f"class {index}" for index in range(CLASSES)]
    lemma_of = dict(line.split("\t") for line in lemmas.splitlines())
    return [lemma_of[synset] for synset in synsets.split()]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m examples.resnet",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("photo", nargs="?", type=Path)
    parser.add_argument("--weights", type=Path, metavar="FOLDER", help="holds model.safetensors")
    parser.add_argument("--labels", type=Path, metavar="FILE", help="one class name on each line")
    args = parser.parse_args(argv)
    try:
        photo = args.photo or sample_photo()
        x, names = read_photo(photo), class_names(args.labels)
        net = pretrained(weights_file(args.weights))
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error}. Run: pip install huggingface_hub pillow")
    except (DataError, OSError, ValueError, RuntimeError) as error:
        sys.exit(f"error: {error}")

    logits = ms.jit(net, freeze=True, fullgraph=True)(ms.Tensor(x)).asnumpy()[0]
    odds = np.exp(logits - logits.max())
    print(photo.name)
    for index in np.argsort(-logits)[:5]:
        print(f"{odds[index] / odds.sum():7.1%}  {names[index]}")


if __name__ == "__main__":
    main()
