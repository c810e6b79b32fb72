"""Training runs whose checkpoints msops 0.1.0 wrote. With that version on the path,
`python tests/released/optimizers.py` writes them again.

Each run is saved after three steps, and again after three more.
"""

from pathlib import Path

import numpy as np

import msops as ms
from msops import nn

FOLDER = Path(__file__).parent
RATES = [0.1, 0.2, 0.05, 0.3, 0.15, 0.25]

OPTIMIZERS = {
    "adam": lambda weights: nn.Adam(weights, RATES, weight_decay=0.01),
    "sgd": lambda weights: nn.SGD(
        [{"params": weights[:1], "lr": 0.25}, {"params": weights[1:]}], 0.1, 0.75, 0.5
    ),
    "momentum": lambda weights: nn.Momentum(weights, 0.1, 0.9),
}
RUNS = (*OPTIMIZERS, "nested_adam")


def build(run):
    """The Cell that is saved, and its optimizer."""
    net = nn.Dense(3, 2, "ones", "zeros")
    optimizer = OPTIMIZERS[run.removeprefix("nested_")](net.trainable_params())
    saved = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), optimizer)
    if run.startswith("nested_"):
        outer = nn.Cell()
        outer.step = saved
        return outer, optimizer
    return saved, optimizer


def train(optimizer, steps):
    for step in steps:
        sizes = [(p.shape, np.arange(p.size, dtype=np.float32)) for p in optimizer.parameters]
        optimizer([ms.Tensor((ramp - step).reshape(shape) / 4) for shape, ramp in sizes])


if __name__ == "__main__":
    with ms.use_backend("reference"):
        for run in RUNS:
            saved, optimizer = build(run)
            for steps in (range(3), range(3, 6)):
                train(optimizer, steps)
                ms.save_checkpoint(saved, FOLDER / f"{run}_{steps.stop}.ckpt")
