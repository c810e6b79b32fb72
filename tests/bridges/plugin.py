"""Operators registered as a plugin would, for both bridges' tests."""

import numpy as np

import msops as ms
from msops import ops

NAMES = ("BridgeExp", "BridgeOpaque", "BridgeBroken")


@ms.register_infer_type(*NAMES)
def same_type(op, x):
    return x.dtype


@ms.register_infer_shape(*NAMES)
def same_shape(op, x):
    return x.shape


@ms.register_kernel(*NAMES, backend="reference", dtypes=ms.FLOATS)
class ExpKernel(ms.KernelMod):
    def launch(self, inputs, workspace, outputs):
        if self.op.name == "BridgeBroken":
            raise RuntimeError("the kernel's own words")
        outputs[0][...] = np.exp(inputs[0] * self.op.attrs.get("rate", 1))


@ms.register_bprop("BridgeExp")
def exp_bprop(op, x, out, dout, *, needs):
    return (dout * out * op.attrs["rate"],)


ms.register_traits("BridgeExp", channels_last=lambda op, x: op)


class BridgeExp(ops.Primitive):
    """`exp(rate * x)`. Its bprop reads the output."""

    @ops.prim_attr_register
    def __init__(self, rate=1.0):
        pass


WITHOUT_GRADIENT = ops.Primitive("BridgeOpaque")
BROKEN = ops.Primitive("BridgeBroken")
