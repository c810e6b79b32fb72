"""Moves a model's layers onto msops's kernels, and back."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from msops.bridges.torch.layers import ORIGINALS, REPLACEMENTS, Convolution, Layer
from msops.common.errors import warn
from msops.common.validator import Validator

M = TypeVar("M", bound=torch.nn.Module)

_KINDS = tuple(REPLACEMENTS)


def accelerate(model: M, *, convolution: bool = False, always: bool = False) -> M:
    """Moves a model's pooling layers onto msops's kernels, in place, and returns the model.

    Each layer stays the same object and becomes a subclass of what it was, so the `state_dict`,
    hooks and optimizers are untouched. Layers that msops cannot match are left alone, and if that
    is all of them, a warning says why.

    Args:
        model: Any `torch.nn.Module`.
        convolution: Whether to move its convolutions too, plain and transposed.
        always: Whether to take small inputs too. Otherwise a layer leaves them to PyTorch's own
            kernel, which is done before a call through Python would be.

    Examples:
        >>> import torch
        >>> from msops.bridges.torch import accelerate
        >>> model = accelerate(torch.nn.Sequential(torch.nn.Conv2d(1, 4, 3), torch.nn.MaxPool2d(2)))
        >>> [type(layer).__name__ for layer in model]
        ['Conv2d', 'MsopsMaxPool2d']
    """
    check = Validator("accelerate")
    check.check_value_type("model", model, torch.nn.Module)
    check.check_bool("convolution", convolution)
    check.check_bool("always", always)
    left = Counter[str]()
    for layer in model.modules():
        if isinstance(layer, _KINDS) and not isinstance(layer, Layer):
            if reason := _replace(layer, convolution, always):
                left[f"{type(layer).__name__} ({reason})"] += 1
        elif type(layer).__module__ == torch.nn.MaxPool2d.__module__:
            left[f"{type(layer).__name__} (a kind of pooling that it does not take)"] += 1
    if not any(isinstance(layer, Layer) for layer in model.modules()):
        layers = ", ".join(f"{count} {layer}" for layer, count in left.most_common())
        warn(
            "msops's accelerate changed nothing. "
            + (f"It left {layers}. " if left else "The model has no pooling or convolution layer. ")
            + 'torch.compile(model, backend="msops") also takes subclasses and functional calls.'
        )
    return model


def _replace(layer: Any, convolution: bool, always: bool) -> str | None:
    """Changes the layer's class, or says why not."""
    theirs = type(layer)
    ours = REPLACEMENTS.get(theirs)
    if ours is None:
        return "a subclass, which may compute something else"
    if "forward" in vars(layer):
        return "its forward has been replaced"
    if issubclass(ours, Convolution) and not convolution:
        return "it needs convolution=True"
    layer.__class__ = ours
    reason: str | None = layer.mismatch()
    if reason:
        layer.__class__ = theirs
    else:
        vars(layer)["_least"] = (0, 0) if always else layer.break_even()
    return reason


def restore(model: M) -> M:
    """Undoes `accelerate`, in place, and returns the model. It then holds nothing of msops's.

    Examples:
        >>> import torch
        >>> from msops.bridges.torch import accelerate, restore
        >>> restore(accelerate(torch.nn.AvgPool1d(2)))
        AvgPool1d(kernel_size=(2,), stride=(2,), padding=(0,))
    """
    Validator("restore").check_value_type("model", model, torch.nn.Module)
    for layer in model.modules():
        if isinstance(layer, Layer):
            layer.__class__ = _original(type(layer))
            del vars(layer)["_least"]
    return model


def _original(kind: type) -> Any:
    if kind in ORIGINALS:
        return ORIGINALS[kind]
    # A parametrization, such as weight_norm, has since put a class of its own on top.
    base = _original(kind.__bases__[0])
    return type(kind.__name__.replace("Msops", ""), (base,), dict(vars(kind)))


def _fuse_own_layers(fuse: Callable[..., Any], is_qat: bool, *layers: torch.nn.Module) -> Any:
    return fuse(is_qat, *(restore(copy.copy(x)) if type(x) in ORIGINALS else x for x in layers))


# `fuse_modules` looks layers up by their exact classes, in a table that has no public way in.
# PyTorch has deprecated it, and where it is gone there is nothing to add.
with contextlib.suppress(ImportError):
    from torch.ao.quantization.fuser_method_mappings import _DEFAULT_OP_LIST_TO_FUSER_METHOD

    for _kinds, _fuse in list(_DEFAULT_OP_LIST_TO_FUSER_METHOD.items()):
        if _kinds[0] in REPLACEMENTS:
            _ours = (REPLACEMENTS[_kinds[0]], *_kinds[1:])
            _DEFAULT_OP_LIST_TO_FUSER_METHOD[_ours] = functools.partial(_fuse_own_layers, _fuse)
