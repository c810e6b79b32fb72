"""Softmax cross-entropy in CUDA."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

from msops.common.dtype import FLOATS, INDICES
from msops.common.spec import Array, Arrays, Specs, TensorSpec
from msops.infer.loss import DENSE, SPARSE, fail_label
from msops.kernels.gpu.kernel import CudaKernel, FirstError, Instantiation, Launch, TemplateArgument
from msops.kernels.gpu.reduction.team import MOST_THREADS, form_teams
from msops.kernels.kernel_mod import replayable
from msops.kernels.registry import register_default_kernel

_CONSTANTS = {"MOST_THREADS": MOST_THREADS}


class _CrossEntropy(CudaKernel):
    file = "loss.cu"
    alignment = 1
    defines = _CONSTANTS

    def plan_rows(self, name: str, logits: TensorSpec, *template: TemplateArgument) -> Launch:
        teams = form_teams(max(logits.shape[0], 1), logits.shape[1], along_rows=True)
        return self.plan(name, logits.dtype, *template, grid=teams.blocks, block=teams.block)


@register_default_kernel(DENSE, backend="cuda", dtypes=FLOATS)
class DenseCrossEntropyKernel(_CrossEntropy):
    @classmethod
    def instantiations(cls) -> Iterator[Instantiation]:
        return (Instantiation("dense_cross_entropy", (dtype,), tuned=True) for dtype in FLOATS)

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        self.rows = self.plan_rows("dense_cross_entropy", inputs[0])

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        self.rows(*inputs, *outputs, *inputs[0].shape)


@register_default_kernel(SPARSE, backend="cuda", dtypes=FLOATS)
class SparseCrossEntropyKernel(_CrossEntropy):
    @classmethod
    def instantiations(cls) -> Iterator[Instantiation]:
        yield from (Instantiation("mean_loss", (dtype,)) for dtype in FLOATS)
        for pair in itertools.product(FLOATS, INDICES):
            yield Instantiation("sparse_cross_entropy", pair, tuned=True)

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        logits, labels = inputs
        self.rows = self.plan_rows("sparse_cross_entropy", logits, labels.dtype)
        self.workspace_size = FirstError.size
        if not self.op.attrs["is_grad"]:
            self.mean = self.plan("mean_loss", logits.dtype, grid=1, block=MOST_THREADS)
            self.workspace_size += 8 * max(labels.size, 1)

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        (logits, labels), (y,), error = inputs, outputs, FirstError(workspace)
        rows, classes = logits.shape
        if self.op.attrs["is_grad"]:
            self.rows(logits, labels, y, None, error.flag, rows, classes)
        else:
            losses = workspace[FirstError.size :]
            self.rows(logits, labels, None, losses, error.flag, rows, classes)
            self.mean(losses, y, rows)
        error.check(labels, functools.partial(fail_label, self.op, classes=classes))
