"""Trains a PyTorch network made of msops operators under DistributedDataParallel.

    torchrun --standalone --nproc-per-node 2 -m examples.ddp

On several machines, give torchrun --nnodes and --rdzv-endpoint in place of --standalone. Every
process takes an equal share of each batch, so the result does not depend on their number.
"""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

import torch
from torch import distributed, nn

from examples.data import DataError, packaged_digits
from msops import ops
from msops.bridges.torch import wrap

BATCH = 96

convolve = wrap(ops.conv2d)
pool = wrap(ops.MaxPool(kernel_size=2, strides=2))


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.filters1 = nn.Parameter(torch.randn(8, 1, 5, 5) * 0.2)
        self.filters2 = nn.Parameter(torch.randn(16, 8, 5, 5) * 0.1)
        self.classify = nn.Linear(16 * 4 * 4, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = pool(convolve(x, self.filters1).relu())
        x = pool(convolve(x, self.filters2).relu())
        return self.classify(x.flatten(1))


def train(steps: int, rank: int = 0, processes: int = 1) -> Network:
    digits, _ = packaged_digits()
    images = torch.from_numpy(digits.images[:, None]).float() / 255
    labels = torch.from_numpy(digits.labels).long()
    torch.manual_seed(0)  # Every process draws the same batches.
    network = Network()
    model = nn.parallel.DistributedDataParallel(network) if processes > 1 else network
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for step in range(1, steps + 1):
        share = torch.randperm(len(images))[:BATCH][rank::processes]
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images[share]), labels[share])
        loss.backward()
        optimizer.step()
        if rank == 0 and (step % 20 == 0 or step == steps):
            print(f"step {step:3}/{steps}  loss of process 0 of {processes}: {loss.item():.4f}")
    return network


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--save", type=Path, metavar="FILE", help="where to write the weights")
    args = parser.parse_args()
    rank, processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if BATCH % processes:
        parser.error(f"the number of processes must divide {BATCH}, but is {processes}")

    if processes > 1:
        distributed.init_process_group("gloo")
    try:
        network = train(args.steps, rank, processes)
    except DataError as error:
        sys.exit(f"error: {error}")
    finally:
        if processes > 1:
            distributed.destroy_process_group()
    if rank == 0 and args.save:
        torch.save(network.state_dict(), args.save)


if __name__ == "__main__":
    main()
