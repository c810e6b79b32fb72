"""An identity operator that logs each step of its life."""

import msops as ms
from msops import ops

events = []


class Probe(ops.Primitive):
    @ops.prim_attr_register
    def __init__(self, tag=0):
        pass


@ms.register_infer_type("Probe")
def probe_type(op, x):
    return x.dtype


@ms.register_infer_shape("Probe")
def probe_shape(op, x):
    events.append("infer")
    return x.shape


@ms.register_kernel("Probe", backend="reference", dtypes=[ms.float32])
class ProbeKernel(ms.KernelMod):
    def init(self, inputs, outputs):
        events.append("init")

    def resize(self, inputs, outputs):
        events.append("resize")

    def launch(self, inputs, workspace, outputs):
        events.append("launch")
        outputs[0][...] = inputs[0]

    def reset_resource(self):
        events.append("reset_resource")
