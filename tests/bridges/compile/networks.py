"""Small models with the patterns of real ones, and their comparison with eager PyTorch."""

import copy

import torch
from torch import nn
from torch.nn import functional as F

from msops.bridges.torch import explain


class Residual(nn.Module):
    """In-place sums and activations, as in a ResNet, then a dense block's concatenation."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(True))
        self.body = nn.Sequential(nn.Conv2d(8, 8, 1, bias=False), nn.BatchNorm2d(8))
        self.head = nn.Sequential(nn.BatchNorm2d(16), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.out = nn.Linear(16, 5)

    def forward(self, x):
        x = F.max_pool2d(self.stem(x), 3, 2, 1)
        y = self.body(x)
        y += x
        return self.out(self.head(torch.cat([y.relu_(), F.avg_pool2d(x, 3, 1, 1)], 1)))


class Mobile(nn.Module):
    """Depthwise convolution, squeeze and excite, and ConvNeXt's channels-last layers."""

    def __init__(self):
        super().__init__()
        self.stem, self.depthwise = nn.Conv2d(3, 8, 2, 2), nn.Conv2d(8, 8, 3, padding=1, groups=8)
        self.gate = nn.Sequential(nn.Conv2d(8, 8, 1), nn.Hardsigmoid(True))
        self.mix = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))
        self.scale, self.drop = nn.Parameter(torch.rand(8)), nn.Dropout(0.25)

    def forward(self, x):
        x = F.hardswish(self.stem(x), inplace=True)
        y = F.silu(self.depthwise(x))
        y = y * self.gate(y.mean((2, 3), keepdim=True))
        y = self.mix(y.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return self.drop(x + y.mul(self.scale.reshape(1, -1, 1, 1)))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv3d(1, 4, 3, 2, 1), nn.InstanceNorm3d(4), nn.PReLU())
        self.up = nn.ConvTranspose3d(4, 2, 3, 2, 1, 1)
        self.out = nn.Sequential(nn.GroupNorm(1, 7), nn.LeakyReLU(0.1, True), nn.Conv3d(7, 2, 1))

    def forward(self, x):
        low = self.down(x)
        resized = F.interpolate(low, scale_factor=2, mode="trilinear")
        return self.out(torch.cat([x, self.up(low), resized], 1))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.qkv = nn.Conv2d(3, 8, 4, 4), nn.Linear(8, 24)
        self.token, self.table = nn.Parameter(torch.rand(1, 1, 8)), nn.Parameter(torch.rand(9, 2))
        self.register_buffer("places", torch.randint(9, (17, 17)))
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, 0.1, "gelu", batch_first=True)

    def forward(self, x):
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(len(x), -1, -1), x], 1)
        q, k, v = self.qkv(x).reshape(len(x), -1, 3, 2, 4).permute(2, 0, 3, 1, 4).unbind(0)
        bias = self.table[self.places.view(-1)].view(17, 17, 2).permute(2, 0, 1)
        x = x + F.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2)
        return self.layer(x)[:, 0] * 2


NETWORKS = {Residual: (3, 16, 16), Mobile: (3, 8, 10), UNet: (1, 4, 6, 8), Transformer: (3, 16, 16)}


def compiled(model, **options):
    return torch.compile(model, backend="msops", options=options)


def error_of(actual, expected):
    """The greatest difference, as a share of the greatest expected value."""
    assert [x.shape for x in actual] == [x.shape for x in expected]
    greatest = max(x.abs().max() for x in expected)
    assert 0 < greatest < torch.inf
    pairs = zip(actual, expected, strict=True)
    return float(torch.stack([(a - b).abs().max() for a, b in pairs]).max() / greatest)


def first(result):
    return result if isinstance(result, torch.Tensor) else result[0]


def reported(model, *inputs):
    """The result, and the back end's report."""
    results = []
    report = explain(lambda: results.append(model(*inputs)))
    return results[0], report


def inference_error(model, x, **options):
    with torch.no_grad():
        actual, report = reported(compiled(model.eval(), **options), x)
        actual, expected = first(actual), first(model(x))
    assert actual.stride() == expected.stride()
    return error_of([actual], [expected]), report


def training_errors(model, x):
    """In float64: those of the result, the gradients and the buffers, and then the report."""
    outcomes, report = [], None
    for is_compiled in (False, True):
        twin, leaf = copy.deepcopy(model).double().train(), x.double().requires_grad_()
        torch.manual_seed(1)
        y, report = reported(compiled(twin), leaf) if is_compiled else (twin(leaf), None)
        y = first(y)
        y.backward(torch.randn(y.shape, dtype=y.dtype))
        gradients = [w.grad for w in (leaf, *twin.parameters()) if w.grad is not None]
        outcomes.append(
            ([y.detach()], gradients, [torch.ones(1), *map(torch.Tensor.double, twin.buffers())])
        )
    return [error_of(ours, theirs) for theirs, ours in zip(*outcomes, strict=True)], report


def assert_all_ours(report):
    assert not report.left, report
    assert all(len(graph.plans) == 1 for graph in report.graphs)
    assert [s.op.name for plan in report.plans for s in plan.steps if not s.source] == []
