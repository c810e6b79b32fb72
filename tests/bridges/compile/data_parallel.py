"""Under `torchrun`: a compiled DistributedDataParallel model trains as an eager one does."""

import copy
import os

import torch
from torch import distributed, nn


class Network(nn.Sequential):
    def forward(self, x):  # Under DDP, Dynamo starts only in code from outside PyTorch.
        for layer in self:
            x = layer(x)
        return x


def main():
    os.environ["MSOPS_BACKEND"] = "reference"
    distributed.init_process_group("gloo")
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(True), nn.Conv2d(16, 300, 6)]
    model = Network(*layers, nn.Tanh(), nn.Conv2d(300, 900, 1)).double()
    # Small buckets make Dynamo cut the graph at their ends.
    eager, twin = (
        nn.parallel.DistributedDataParallel(copy.deepcopy(model), bucket_cap_mb=1) for _ in "ab"
    )
    torch.manual_seed(distributed.get_rank())
    batches = torch.randn(3, 4, 3, 8, 8, dtype=torch.float64)
    fast = torch.compile(twin, backend="msops")
    for network in (eager, fast):
        optimizer = torch.optim.SGD(network.parameters(), 0.1)
        for x in batches:
            optimizer.zero_grad()
            network(x).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(twin.state_dict(), eager.state_dict())

    from msops.bridges.torch import explain

    report = explain(fast, batches[0])
    assert len(report.graphs) > 1 and not report.left, report
    print("matches")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
