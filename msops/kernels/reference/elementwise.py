"""The kernel of every elementwise operator: its record's NumPy function."""

from __future__ import annotations

import functools

from msops.common.dtype import HALVES, float32
from msops.common.spec import Array, Arrays, Specs
from msops.infer.elementwise.record import Elementwise, for_each_record, records
from msops.kernels.kernel_mod import ArrayKernel
from msops.kernels.registry import kernels


class ElementwiseKernel(ArrayKernel):
    takes_strided_inputs = True

    def init(self, inputs: Specs, outputs: Specs) -> None:
        record = records.entries[self.op.name]
        self.function = functools.partial(record.numpy, **record.attributes_of(self.op))
        self.widens = [spec.dtype in HALVES for spec in inputs]

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        pairs = zip(inputs, self.widens, strict=True)
        outputs[0][...] = self.function(*[x.astype(float32.numpy) if w else x for x, w in pairs])


@for_each_record
def _register(record: Elementwise) -> None:
    keys = [(record.name, "reference", dtype) for dtype in record.output_dtypes]
    record.add_to(kernels, ElementwiseKernel, keys)
