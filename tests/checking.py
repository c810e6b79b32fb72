"""Runs the checker on a built-in operator. A skipped result fails unless this file lists it."""

from msops import ops
from msops.testing import check_op

ANY = None
VIEWS = {"ExpandDims", "Flatten", "Reshape", "Squeeze"}
RESIZES = {name for name in ops.__all__ if name.startswith(("Adaptive", "Resize", "Upsample"))}
RESIZE_GRADS = {name for name in RESIZES if "Grad" in name}
# Made of other operators in the front end. test_everyday.py and test_random.py hold these.
FRONT_ENDS = {
    "Dropout", "Dropout2D", "Dropout3D", "Eye", "OneHot", "Ones",
    "OnesLike", "Rank", "ReduceAll", "ReduceAny", "Roll", "Sort", "Split", "StandardNormal", "Tile",
    "TopK", "UniformReal", "Unstack", "Zeros", "ZerosLike",
}  # fmt: skip

# Each reason, with the operators that may give it.
EXPECTED = {
    # There is nothing to check.
    "the operator declares that it has no gradient": ANY,
    "the operator has no tensor input": {"Fill"},
    "it has no kernel of its own, and no samples": {*FRONT_ENDS, "Assign", "Depend", "Shape"},
    "no cpu kernel is registered": {*VIEWS, "CumSum", "TensorShape", "Unique"},
    "no cuda kernel is registered": {*VIEWS, "CumSum", "TensorShape", "Unique"},
    # On a GPU these are cuBLAS's, and only those in half types need a kernel to call it.
    "no sample has a dtype that this kernel is registered for": {"MatMul", "BatchMatMul"},
    "its output's shape depends on values, or it has no tensor input": {
        "BartlettWindow", "BlackmanWindow", "HammingWindow", "KaiserWindow", "Fill", "Unique",
    },
    # Of the methods of their one operator, only "nearest" takes these.
    "not run for Bool, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Complex64, "
    "Complex128": RESIZES,
    "the kernel has no .cu file": {
        "AdaptiveMaxPool2DGrad", "AdaptiveMaxPool3DGrad", "MatMul", "BatchMatMul",
    },
    "its `bind` needs a size, so it would run in pynative mode": {"Squeeze"},
    "no sample has a channels-last form": {
        "ResizeArea",
        "MaxPoolGradGradWithArgmax",
        "LayerNorm", "RmsNorm",
        "ExpandDims", "Flatten", "Squeeze", "Stack", "MaxPoolWithArgmax", "MaxPoolGradWithArgmax",
    },
    # An attribute or another input holds a shape, so the checker cannot vary one input alone.
    "no two samples differ only in shape": {
        *RESIZE_GRADS,
        "AvgPoolGradV1", "Conv3DTranspose", "MaxPool3DGradGrad", "MaxPool3DGradWithArgmax",
        "MaxPoolGradGradWithArgmax", "MaxPoolGradV1",
        "AvgPool3DGrad", "AvgPoolGrad", "BroadcastTo", "Conv2DBackpropInput", "Conv2DTranspose",
        "Conv3DBackpropInput", "ExpandDims", "Fill", "Flatten", "GatherDGradV2", "MaxPool3DGrad",
        "MaxPoolGrad", "MaxPoolGradGrad", "MaxPoolGradWithArgmax", "MaxPoolGradWithArgmaxV2",
        "Squeeze",
    },
    "no sample can be made larger, so give one that is large": {
        *(name for name in RESIZE_GRADS if name.startswith("Upsample")),
        "AvgPool3DGrad", "AvgPoolGradV1", "BroadcastTo", "Fill",
    },
    "the operator accepts no sample with an empty first axis": {
        *RESIZE_GRADS, "ResizeV2",
        "AvgPoolGradV1", "KaiserWindow",
        "AvgPool3DGrad", "BartlettWindow", "BlackmanWindow", "BroadcastTo", "Conv2DBackpropInput",
        "Conv2DTranspose", "Conv3DBackpropInput", "Fill", "HammingWindow",
        "SparseSoftmaxCrossEntropyWithLogits",
    },
    # The other files of tests/st hold these.
    "no sample has `raises`": ANY,
    "no sample gives an expected value": {
        "Conv3DBackpropFilter", "Conv3DBackpropInput", "MaxPool3DGrad",
    },
}  # fmt: skip


def is_expected(result, dtypes):
    if dtypes is not None and result.message.startswith("not run for "):
        return not {str(dtype) for dtype in dtypes} & set(result.message[12:].split(", "))
    allowed = EXPECTED.get(result.message, ())
    return allowed is ANY or result.operator in allowed


def check(name, backends, dtypes=None):
    """The costlier sizes come with every dtype, which the slow sweep asks for."""
    report = check_op(name, backends=backends, dtypes=dtypes, quick=dtypes is not None)
    skipped = [r for r in report if r.status == "skipped" and not is_expected(r, dtypes)]
    assert not skipped, "\n".join(map(str, skipped))
    return report
