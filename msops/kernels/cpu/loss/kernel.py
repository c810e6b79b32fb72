"""Softmax cross-entropy in C++."""

from __future__ import annotations

from dataclasses import dataclass

from msops.common.dtype import FLOATS, int64
from msops.common.spec import Arrays, Specs
from msops.infer.loss import DENSE, SPARSE, fail_label
from msops.kernels.cpu.kernel import CpuKernel
from msops.kernels.registry import register_kernel


@dataclass(frozen=True)
class Params:
    rows: int
    classes: int
    wide_labels: bool


@register_kernel(DENSE, SPARSE, backend="cpu", dtypes=FLOATS)
class CrossEntropyKernel(CpuKernel):
    file = "loss.cpp"

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        logits, labels = inputs
        if self.op.name == DENSE:
            entry = "cross_entropy"
        elif self.op.attrs["is_grad"]:
            entry = "sparse_cross_entropy_grad"
        else:
            entry = "sparse_cross_entropy"
            self.workspace_size = 8 * logits.shape[0]
        rows, classes = logits.shape
        self.bind(entry, Params(rows, classes, wide_labels=labels.dtype is int64))

    def error(self, status: int, inputs: Arrays) -> Exception:
        logits, labels = inputs
        classes = logits.shape[1]
        fail_label(self.op, int(labels[(labels < 0) | (labels >= classes)][0]), classes)
