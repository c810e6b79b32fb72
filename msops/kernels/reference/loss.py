"""Softmax cross-entropy."""

from __future__ import annotations

import numpy as np

from msops.common.dtype import FLOATS
from msops.common.spec import Array, Arrays
from msops.infer.loss import DENSE, SPARSE, fail_label
from msops.kernels.kernel_mod import ArrayKernel
from msops.kernels.reference.activation import softmax_and_log
from msops.kernels.reference.reduction import widened
from msops.kernels.registry import register_kernel


@register_kernel(DENSE, backend="reference", dtypes=FLOATS)
class CrossEntropyKernel(ArrayKernel):
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        (logits, labels), (loss, backprop) = map(widened, inputs), outputs
        softmax, logarithm = softmax_and_log(logits, 1)
        loss[...] = np.where(labels == 0, labels, -labels * logarithm).sum(axis=1)
        backprop[...] = softmax - labels


@register_kernel(SPARSE, backend="reference", dtypes=FLOATS)
class SparseCrossEntropyKernel(ArrayKernel):
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        (logits, labels), (y,) = inputs, outputs
        count, classes = logits.shape
        outside = (labels < 0) | (labels >= classes)
        if outside.any():
            fail_label(self.op, int(labels[outside][0]), classes)
        softmax, logarithm = softmax_and_log(logits, 1)
        chosen = (np.arange(count, like=labels), labels)
        if self.op.attrs["is_grad"]:
            softmax[chosen] -= 1
            y[...] = softmax / count
        else:
            y[...] = (0 - logarithm[chosen].sum()) / count
