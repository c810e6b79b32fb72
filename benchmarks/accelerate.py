"""A PyTorch training step before and after `accelerate`: `python -m benchmarks.accelerate`.

The two copies of each model start from the same weights, must give the same loss and gradients,
and are then timed in alternating rounds. Each time is the median over the rounds.
"""

from __future__ import annotations

import argparse
import copy
import statistics
import time
from collections.abc import Callable

import torch
from torch import nn

from msops.bridges.torch import accelerate


def lenet() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )


def small_vgg() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, 32), (32, 64), (64, 128)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, nn.AvgPool2d(4), nn.Flatten(), nn.Linear(128, 10))


def pooling_3d() -> nn.Module:
    """Mixes space by pooling and channels by 1 x 1 x 1 convolution, as PoolFormer does."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((4, 16), (16, 32)):
        layers += [nn.Conv3d(inputs, outputs, 1), nn.ReLU()]
        layers += [nn.AvgPool3d(3, 1, 1), nn.MaxPool3d(3, 2, 1)]
    return nn.Sequential(*layers, nn.AvgPool3d((4, 8, 8)), nn.Flatten(), nn.Linear(32, 10))


NETWORKS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "lenet-1": (lenet, (1, 1, 28, 28)),
    "lenet-8": (lenet, (8, 1, 28, 28)),
    "lenet-64": (lenet, (64, 1, 28, 28)),
    "vgg-32": (small_vgg, (32, 3, 32, 32)),
    "pooling-3d": (pooling_3d, (2, 4, 16, 32, 32)),
}


def training_step(model: nn.Module, x: torch.Tensor) -> Callable[[], torch.Tensor]:
    # A rate this small keeps both copies on the same numbers however many steps each takes.
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6, momentum=0.9)
    labels = torch.arange(len(x)) % 10

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss

    return step


def compare(name: str, channels_last: bool, convolution: bool, seconds: float) -> list[float]:
    """The seconds that a step takes before and after."""
    build, shape = NETWORKS[name]
    torch.manual_seed(0)
    model, x = build(), torch.randn(shape)
    if channels_last:
        layout = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
        model, x = model.to(memory_format=layout), x.to(memory_format=layout)
    models = model, accelerate(copy.deepcopy(model), convolution=convolution)
    steps = [training_step(each, x) for each in models]
    first = [
        (step(), [p.grad for p in m.parameters()]) for step, m in zip(steps, models, strict=True)
    ]
    torch.testing.assert_close(first[1], first[0], rtol=1e-3, atol=1e-4)

    rounds: list[list[float]] = [[], []]
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(rounds[0]) < 3:
        for step, times in zip(steps, rounds, strict=True):
            step()  # The other copy has just had the caches.
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
    return [statistics.median(times) for times in rounds]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accelerate", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--convolution", action="store_true", help="swap convolutions too")
    parser.add_argument("--seconds", type=float, default=2.0, help="spent timing each row")
    args = parser.parse_args()
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads, float32\n")
    print("| Network | Layout | Before (ms) | After (ms) | Speed-up |\n|---|---|---:|---:|---:|")
    for name in args.only:
        for layout in ("channels first", "channels last"):
            before, after = compare(name, layout.endswith("last"), args.convolution, args.seconds)
            figures = f"{before * 1e3:.2f} | {after * 1e3:.2f} | {before / after:.2f}"
            print(f"| {name} | {layout} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
