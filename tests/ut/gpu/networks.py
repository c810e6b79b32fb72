"""Small networks, each with a training step and batches."""

import numpy as np

import msops as ms
from msops import nn, ops


def unit(ins, outs, kernel, activation=nn.ReLU, **options):
    layers = [nn.Conv2d(ins, outs, kernel, **options), nn.BatchNorm2d(outs)]
    return nn.SequentialCell(layers + ([activation()] if activation else []))


def small():
    return nn.SequentialCell(unit(3, 8, 3), nn.MaxPool2d(2, 2), nn.Flatten(), nn.Dense(128, 5))


class MobileBlock(nn.Cell):
    def __init__(self):
        super().__init__()
        self.body = nn.SequentialCell(
            unit(3, 8, 1, nn.HSwish), unit(8, 8, 3, nn.ReLU6, group=8), unit(8, 3, 1, None)
        )
        self.dropout, self.head = nn.Dropout(p=0.25), nn.Dense(3, 5)

    def construct(self, x):
        return self.head(self.dropout((x + self.body(x)).mean((2, 3))))


class UNet(nn.Cell):
    def __init__(self):
        super().__init__()
        self.down, self.middle, self.merge = unit(3, 4, 3), unit(4, 8, 3), unit(16, 4, 3)
        self.up, self.head = nn.Conv2dTranspose(8, 4, 2, 2), nn.Conv2d(4, 5, 1, has_bias=True)

    def construct(self, x):
        skip = self.down(x)
        low = self.middle(ops.max_pool2d(skip, 2))
        resized = ops.interpolate(low, size=(8, 8), mode="bilinear")
        return self.head(self.merge(ops.cat([skip, self.up(low), resized], 1)))


NETWORKS = {"small": small, "mobile": MobileBlock, "u-net": UNet}


def trainer(name, optimizer=nn.Adam):
    ms.set_seed(0)
    net = NETWORKS[name]()
    sparse = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    loss = nn.WithLossCell(net, sparse if name == "small" else nn.CrossEntropyLoss())
    return nn.TrainOneStepCell(loss, optimizer(net.trainable_params())).set_train()


def batches(name, count=3):
    rng = np.random.default_rng(0)
    for _ in range(count):
        labels = rng.integers(0, 5, (4, 8, 8) if name == "u-net" else 4, np.int32)
        yield rng.standard_normal((4, 3, 8, 8), np.float32), labels
