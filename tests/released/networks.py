"""Networks whose checkpoints and pickles msops 0.1.0 wrote. With that version on the path,
`python tests/released/networks.py` writes them again.

That version named a layer that joined a block later by its path from the block alone.
"""

import pickle
from pathlib import Path

import numpy as np

import msops as ms
from msops import nn

FOLDER = Path(__file__).parent


def dense():
    return nn.Dense(2, 2, "zeros", "zeros")


class Block(nn.Cell):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.more = dense(), dense(), nn.CellList()

    def construct(self, x):
        x = self.first(x) + self.second(x)
        return sum((layer(x) for layer in self.more), x)


def edited():
    """Each kind of later edit, in a network that holds the same layers as `plain`."""
    net = nn.SequentialCell(Block(), Block())
    net[0].first = dense()
    net[1].second.bias = ms.Parameter(np.zeros(2, np.float32))
    net[1].more.append(dense())
    return net


def plain():
    last = Block()
    last.more.append(dense())
    return nn.SequentialCell(Block(), last)


def tied():
    net = Block()
    net.second.weight = net.first.weight
    net.more.append(net.first)
    net.second.bias = ms.Parameter(np.zeros(2, np.float32), name="offset")
    return net


def numbered(net):
    """Gives each Parameter a value that says where it is."""
    for index, parameter in enumerate(net.get_parameters()):
        parameter.set_data((index + 1) / 16)
    return net


def trainer(net):
    return nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.Adam(net.trainable_params()))


def layers():
    return nn.SequentialCell(
        nn.Conv2d(1, 1, 2, weight_init="ones"),
        nn.SequentialCell(nn.AvgPool2d(2, 1), nn.MaxPool2d(1), nn.BatchNorm2d(1, eps=1e-12)),
        nn.Flatten(),
    )


if __name__ == "__main__":
    with ms.use_backend("reference"):
        ms.save_checkpoint(numbered(trainer(edited())), FOLDER / "edited.ckpt")
        ms.save_checkpoint(numbered(tied()), FOLDER / "tied.ckpt")
        net = layers()
        ms.set_context(mode=ms.GRAPH_MODE)
        net(np.ones((1, 1, 4, 4), np.float32))
        (FOLDER / "layers.pickle").write_bytes(pickle.dumps((net, ms.jit(layers())), 4))
