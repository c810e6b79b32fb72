"""Small models become one graph of native kernels each, and agree with eager PyTorch."""

import pytest
import torch

import msops as ms
from tests.bridges.compile.networks import (
    NETWORKS,
    Residual,
    assert_all_ours,
    compiled,
    inference_error,
    reported,
    training_errors,
)


@pytest.mark.parametrize("network", NETWORKS)
def test_frozen_inference(network):
    error, report = inference_error(network(), torch.randn(2, *NETWORKS[network]), freeze=True)
    assert error < 1e-5
    assert len(report.graphs) == 1
    assert_all_ours(report)


@pytest.mark.parametrize(
    ("network", "backend"),
    [
        *[(network, "reference") for network in NETWORKS],
        *[
            pytest.param(n, "cpu", marks=() if n is Residual else pytest.mark.slow)
            for n in NETWORKS
        ],
    ],
)
def test_training(network, backend):
    with ms.use_backend(backend):
        errors, report = training_errors(network(), torch.randn(3, *NETWORKS[network]))
    assert max(errors) < 1e-12
    assert not report.left
    if backend == "cpu":
        assert_all_ours(report)


@pytest.mark.parametrize("network", [Residual])
def test_channels_last_needs_no_transpose(network):
    model = network().to(memory_format=torch.channels_last)
    x = torch.randn(2, *NETWORKS[network]).contiguous(memory_format=torch.channels_last)
    error, report = inference_error(model, x)
    assert error < 1e-5
    assert "Transpose" not in [step.op.name for step in report.plans[0].steps]


@pytest.mark.parametrize("options", [{}, {"average_attn_weights": False}, {"need_weights": False}])
def test_the_fused_layers_of_pytorchs_transformers(options, numpy_kernels):
    attention = torch.nn.MultiheadAttention(8, 2, batch_first=True).eval()
    layer = torch.nn.TransformerEncoderLayer(8, 4, 16, batch_first=True, norm_first=True).eval()
    torch.nn.init.normal_(attention.in_proj_bias)

    def network(x):
        x = layer(x)
        return attention(x, x, x, **options)

    with torch.no_grad():
        actual, report = reported(compiled(network), x := torch.randn(2, 5, 8))
        torch.testing.assert_close(actual, network(x))
    assert not report.left
