"""Classifies a photograph with timm's pretrained ResNet-50, in eager PyTorch and through msops.

    pip install huggingface_hub pillow matplotlib && pip install --no-deps timm
    python -m examples.torch_compile [PHOTO]

The default photograph is matplotlib's portrait of Grace Hopper.
"""

from __future__ import annotations

import argparse
import sys
import time
import timeit
from pathlib import Path

import torch

from examples.data import DataError, import_timm
from examples.resnet import class_names, read_photo, sample_photo

MODEL = "resnet50.a1_in1k"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m examples.torch_compile",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("photo", nargs="?", type=Path)
    args = parser.parse_args(argv)
    try:
        photo = args.photo or sample_photo()
        x, names = torch.from_numpy(read_photo(photo)), class_names()
        model = import_timm().create_model(MODEL, pretrained=True).eval()
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error}. This example's --help says what to install.")
    except (DataError, OSError) as error:
        sys.exit(f"error: {error}")

    fast = torch.compile(model, backend="msops", options={"freeze": True})

    with torch.no_grad():
        start = time.perf_counter()
        odds = fast(x)[0].softmax(0)
        print(f"{photo.name}, after {time.perf_counter() - start:.0f} s of compiling")
        for index in odds.topk(5).indices:
            print(f"{odds[index]:7.1%}  {names[index]}")
        for label, network in (("PyTorch", model), ("msops", fast)):
            seconds = min(timeit.repeat(lambda run=network: run(x), number=1, repeat=10))
            print(f"{label}: {seconds * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
