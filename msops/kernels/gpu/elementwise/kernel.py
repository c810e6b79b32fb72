"""The kernel of every elementwise operator, alone or fused, in generated CUDA."""

from __future__ import annotations

from msops.common.spec import Array, Arrays, Specs
from msops.kernels.generated import GeneratedKernel, register_generated
from msops.kernels.gpu.elementwise.generate import RUN, Broadcast, kernel_file, layout_of
from msops.kernels.gpu.kernel import CudaKernel
from msops.kernels.kernel_mod import replayable


class ElementwiseKernel(GeneratedKernel, CudaKernel):
    file = "chain.cuh"
    structs = (Broadcast,)

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        layout = self.layout = layout_of(outputs[0].shape, self.operands(inputs))
        grid = self.grid_for(-(-layout.size // RUN))
        self.run = self.plan("elementwise", grid=grid, file=kernel_file(self.chain, layout))

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        self.run(*inputs, *outputs, self.layout)


register_generated(ElementwiseKernel, "cuda")
