"""Small checkpoints that MindSpore 2.10 wrote, and the code that builds their contents.

`python -m tests.mindspore.saved` writes them again.
"""

from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent
DTYPES = (
    "bool_", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "bfloat16", "float32", "float64",
)  # fmt: skip
EXTRAS = {"epoch": 7, "rate": 0.5, "done": True, "note": "é, 你好 😀", "nothing": ""}


def tensors(library):
    values = np.array([[0, 1, 2], [3, 100, 127]])
    made = {name: library.Tensor(values, getattr(library, name)) for name in DTYPES}
    made["scalar"] = library.Tensor(-2.5, library.float32)
    made["long"] = library.Tensor(np.arange(700, dtype=np.float32).reshape(7, 100))
    return {name: library.Parameter(tensor, name) for name, tensor in made.items()}


def described(entries):
    """What a dict of tensors, numbers and strings holds, in a form that suits both libraries."""
    return {
        name: x
        if isinstance(x, str)
        else (str(x.dtype), x.shape, x.asnumpy().astype(float).tolist())
        for name, x in entries.items()
    }


def network(library):
    """It is put together in each of the ways after which MindSpore's names are not the paths."""
    nn, Parameter = library.nn, library.Parameter

    def parameter(name=None):
        return Parameter(library.Tensor([0.0], library.float32), name=name)

    class Stage(nn.Cell):
        def __init__(self):
            super().__init__()
            self.blocks = nn.CellList()
            for _ in range(2):
                self.blocks.append(nn.Dense(1, 1))

    class Head(nn.Cell):
        def __init__(self):
            super().__init__()
            self.t = library.ParameterTuple([parameter("a"), parameter("b"), parameter()])
            self.norm = nn.BatchNorm3d(1)

    class Network(nn.Cell):
        def __init__(self):
            super().__init__()
            self.stages = nn.CellList()
            for _ in range(3):
                self.stages.append(Stage())
            self.h = Head()
            self.h.late = nn.Dense(1, 1)
            self.tail = nn.SequentialCell([nn.Dense(1, 1)])
            self.tail.append(nn.Dense(1, 1))
            self.tokens = library.ParameterTuple([parameter("token.0"), parameter()])
            self.scale = parameter("alpha")
            self.insert_child_to_cell("inserted", nn.Dense(1, 1))

    return Network()


def in_order(net):
    """The Parameters in an order that depends on no name."""
    layers = [block for stage in net.stages for block in stage.blocks]
    layers += [net.h.late, *net.tail, net.inserted]
    norm = getattr(net.h.norm, "bn2d", net.h.norm)
    others = [norm.gamma, norm.beta, norm.moving_mean, norm.moving_variance, net.scale]
    weights = [p for layer in layers for p in (layer.weight, layer.bias)]
    return [*weights, *others, *net.h.t, *net.tokens]


def numbered(library):
    net = network(library)
    for number, p in enumerate(in_order(net), 100):
        p.set_data(library.Tensor(np.full(p.shape, number, np.float32)))
    return net


def numbers(net):
    return [p.asnumpy().item() for p in in_order(net)]
