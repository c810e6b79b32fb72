"""The networks whose training steps are timed, each written once for msops's `nn` and PyTorch's."""

from __future__ import annotations

from typing import Any

import numpy as np

import msops as ms
from msops import nn

RATE, MOMENTUM = 0.01, 0.9


class _Block(nn.Cell):
    def __init__(self, body: nn.Cell, shortcut: nn.Cell) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def construct(self, x: ms.Tensor) -> ms.Tensor:
        return ms.ops.relu(self.body(x) + self.shortcut(x))


class Ours:
    """The layers of a ResNet. The Parameters of both libraries come in the same order."""

    chain, relu, block, dense, flatten = nn.SequentialCell, nn.ReLU, _Block, nn.Dense, nn.Flatten
    identity, mean = nn.Identity, nn.AdaptiveAvgPool2d

    @staticmethod
    def unit(ins: int, outs: int, size: int, stride: int) -> list[Any]:
        return [nn.Conv2d(ins, outs, size, stride, "pad", size // 2), nn.BatchNorm2d(outs)]

    @staticmethod
    def pool() -> Any:
        return nn.MaxPool2d(3, 2, "pad", 1)


def pytorchs() -> Any:
    from torch import nn

    class Block(nn.Module):
        def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
            super().__init__()
            self.body, self.shortcut = body, shortcut

        def forward(self, x: Any) -> Any:
            return self.body(x).add_(self.shortcut(x)).relu_()

    class Theirs:
        chain, block, dense, flatten = nn.Sequential, Block, nn.Linear, nn.Flatten
        identity, mean = nn.Identity, nn.AdaptiveAvgPool2d

        @staticmethod
        def unit(ins: int, outs: int, size: int, stride: int) -> list[Any]:
            return [nn.Conv2d(ins, outs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outs)]

        @staticmethod
        def pool() -> Any:
            return nn.MaxPool2d(3, 2, 1)

        @staticmethod
        def relu() -> Any:
            return nn.ReLU(inplace=True)

    return Theirs


def resnet(kit: Any, widths: tuple[int, ...], classes: int) -> Any:
    """ResNet-18, if the widths of its blocks are `RESNET_18`."""
    layers, ins = [*kit.unit(3, widths[0], 7, 2), kit.relu(), kit.pool()], widths[0]
    for outs in widths:
        stride = 1 if ins == outs else 2
        body = kit.chain(*kit.unit(ins, outs, 3, stride), kit.relu(), *kit.unit(outs, outs, 3, 1))
        shortcut = kit.identity() if ins == outs else kit.chain(*kit.unit(ins, outs, 1, 2))
        layers.append(kit.block(body, shortcut))
        ins = outs
    return kit.chain(*layers, kit.mean(1), kit.flatten(), kit.dense(ins, classes))


RESNET_18 = (64, 64, 128, 128, 256, 256, 512, 512)


def small() -> nn.Cell:
    """For images of 32 x 32."""
    return nn.SequentialCell(
        *Ours.unit(3, 16, 3, 1), nn.ReLU(), Ours.pool(), nn.Flatten(), nn.Dense(16**3, 10)
    )


def training_step(net: nn.Cell, optimizer: nn.Optimizer) -> nn.Cell:
    loss = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    return nn.TrainOneStepCell(nn.WithLossCell(net, loss), optimizer).set_train()


def batch(size: int, side: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.standard_normal((size, 3, side, side), np.float32), rng.integers(0, classes, size)
