"""A plugin that was written for the first release may use the name of any later operator."""

import subprocess
import sys

RELEASED = """
Abs AdamUpdate Add Argmax AvgPool AvgPool3D AvgPool3DGrad AvgPoolGrad BartlettWindow BatchMatMul
BatchNormInfer BatchNormTrain BatchNormTrainGrad BiasAdd BiasAddGrad BlackmanWindow BroadcastTo Cast
Concat Conv2D Conv2DBackpropFilter Conv2DBackpropInput Conv2DTranspose Conv3D Conv3DBackpropFilter
Conv3DBackpropInput Div Equal Exp Fill FloorDiv FloorMod Gather GatherD GatherDGradV2 GatherGrad
Greater GreaterEqual HammingWindow Identity Less LessEqual Log LogSoftmax LogicalAnd LogicalNot
LogicalOr MaskPositions MatMul MaxPool MaxPool3D MaxPool3DGrad MaxPoolGrad MaxPoolGradGrad
MaxPoolGradWithArgmax MaxPoolGradWithArgmaxV2 MaxPoolWithArgmax MaxPoolWithArgmaxV2 Maximum Minimum
MomentumUpdate Mul Neg NotEqual Pad Pow Range RavelIndex ReLU RealDiv ReduceMax ReduceMean ReduceMin
ReduceSum ReluGrad Reshape SGDUpdate ScatterSources Select Sigmoid Sign Slice SliceGrad Softmax
SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits Sqrt Square StopGradient Sub
SumToShape Tanh TensorShape Transpose Unique
"""

# In a process of its own, where no back end has loaded and no other test loses its operators.
TAKE_EVERY_NAME = """
import msops as ms
from msops.common.registry import _registries, newcomers
from msops.infer.elementwise.record import records
from msops.kernels.registry import find_kernel
from msops.testing.sample import samples_of

names = newcomers - {"Sin"}
ms.register_infer_type(*names)(lambda op, x: x.dtype)
ms.register_infer_shape(*names)(lambda op, x: x.shape)
ms.register_elementwise("Sin", numpy=lambda x: x + 1, expression="x + 1")
for backend in ("reference", "cpu", "cuda"):
    assert find_kernel("Sin", backend, ms.float32), backend
samples_of("Neg")
left = {
    (registry._kind, key)
    for registry in _registries
    for key in registry.entries
    if (key[0] if isinstance(key, tuple) else key) in names
}
assert left == {(kind, name) for kind in ("InferShape", "InferType") for name in names}, left
with ms.use_backend("reference"):
    assert ms.call(ms.OpSpec("Sin"), ms.Tensor(1.0)).item() == 2
    assert ms.ops.Primitive("Sin")(ms.Tensor(1.0)).item() == 2
    x = ms.ops.ones((1, 2, 4, 4), ms.float32)
    for built_in in (ms.ops.sin, ms.ops.Sin(), ms.Tensor.sin, ms.ops.silu, ms.nn.GroupNorm(1, 2)):
        try:
            built_in(x)
        except RuntimeError as error:
            assert "a plugin has defined another operator" in str(error)
        else:
            raise AssertionError(built_in)
"""


def test_every_later_operator_is_a_newcomer():
    code = (
        "from msops.common.registry import newcomers\n"
        "from msops.infer.registry import shape_rules\n"
        "print(*shape_rules.entries.keys() - newcomers)"
    )
    older = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert set(older.split()) == set(RELEASED.split())


def test_a_plugin_that_takes_a_name_gets_none_of_its_built_in_parts():
    done = subprocess.run([sys.executable, "-c", TAKE_EVERY_NAME], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
