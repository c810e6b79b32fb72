"""Runs one PyTorch function through the back end, with no Dynamo, beside eager PyTorch."""

import operator

import torch
from torch import fx
from torch.utils import _pytree as pytree

from msops.bridges.torch.compile.backend import backend
from tests.bridges.compile.networks import reported


class Unsuitable(Exception):
    """PyTorch itself does not run this call as a graph."""


def graph_of(function, args, kwargs):
    """Copies go in and come out, since a view that the caller could see stays with PyTorch."""
    graph, tensors = fx.Graph(), []
    copies = pytree.tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
    example = function(*copies[0], **copies[1])

    def placeholder(x):
        tensors.append(x)
        return graph.call_method("clone", (graph.placeholder(f"x{len(tensors)}"),))

    args, kwargs = pytree.tree_map_only(torch.Tensor, placeholder, (tuple(args), kwargs))
    result = graph.call_function(function, args, kwargs)
    parts = [result]
    if not isinstance(example, torch.Tensor):
        parts = [graph.call_function(operator.getitem, (result, i)) for i in range(len(example))]
    graph.output(tuple(graph.call_method("clone", (part,)) for part in parts))
    return fx.GraphModule({}, graph), tensors


def outcome(run, tensors):
    """The results, the gradients, and the inputs afterwards."""
    torch.manual_seed(0)
    inputs = [x.detach().clone().requires_grad_(x.requires_grad) for x in tensors]
    results = [y for y in pytree.tree_leaves(run(*inputs)) if isinstance(y, torch.Tensor)]
    followed = [y for y in results if y.requires_grad]
    torch.autograd.backward(followed, [torch.randn(y.shape, dtype=y.dtype) for y in followed])
    gradients = [torch.zeros_like(x) if x.grad is None else x.grad for x in inputs]
    return results, gradients, inputs


def compare(function, *args, **kwargs):
    """Returns the report, once the outcome is known to be PyTorch's."""
    try:
        module, tensors = graph_of(function, args, kwargs)
        expected = outcome(module.forward, tensors)
    except Exception as error:
        raise Unsuitable from error
    compiled, reports = backend(module, tensors), []

    def run(*inputs):
        results, report = reported(compiled, *inputs)
        reports.append(report)
        return results

    actual = outcome(run, tensors)
    torch.testing.assert_close(actual, expected, equal_nan=True)
    return reports[0]
