"""Fast, repeatable operators for vision models, in MindSpore's style."""

from msops import aliases as _aliases
from msops import nn, ops
from msops.common import dtype
from msops.common.context import GRAPH_MODE, PYNATIVE_MODE, get_context, set_context, set_device
from msops.common.dtype import (
    FLOATS,
    INTEGERS,
    DType,
    bfloat16,
    bool_,
    complex64,
    complex128,
    double,
    dtype_to_nptype,
    float16,
    float32,
    float64,
    half,
    int8,
    int16,
    int32,
    int64,
    pytype_to_dtype,
    single,
    uint8,
    uint16,
    uint32,
    uint64,
)
from msops.common.errors import (
    BackendError,
    CompileError,
    MsopsWarning,
    TraceError,
    UnsupportedError,
)
from msops.common.inert import COMPATIBLE, LAX, STRICT, JitConfig, mutable, set_deterministic
from msops.common.initializer import get_seed, set_seed
from msops.common.modules import import_on_first_use as _import_on_first_use
from msops.common.parameter import Parameter, ParameterTuple
from msops.common.spec import UNKNOWN, OpSpec, TensorSpec
from msops.common.tensor import Tensor, tensor
from msops.common.traits import register_traits
from msops.common.validator import Validator
from msops.grad.composite import register_composite
from msops.grad.custom import bprop_getters as _bprop_getters
from msops.grad.registry import (
    register_batching,
    register_bprop,
    register_forward,
    register_no_gradient,
)
from msops.grad.transforms import GradOperation as _GradOperation
from msops.grad.transforms import grad, value_and_grad, vjp
from msops.grad.vmap import vmap
from msops.infer.elementwise.record import register_elementwise
from msops.infer.registry import register_infer_shape, register_infer_type, register_value_dependent
from msops.kernels.backend import use_backend
from msops.kernels.cpu.convolution.settings import use_winograd
from msops.kernels.cpu.cores import use_cores
from msops.kernels.kernel_mod import KernelMod
from msops.kernels.registry import register_kernel
from msops.nn.checkpoint import load_checkpoint, load_param_into_net, save_checkpoint
from msops.runtime.dispatch import call
from msops.runtime.executor import prepare
from msops.runtime.graph.explain import explain
from msops.runtime.graph.jit import jit

__version__ = "0.1.0"

__all__ = [
    "COMPATIBLE",
    "FLOATS",
    "GRAPH_MODE",
    "INTEGERS",
    "LAX",
    "PYNATIVE_MODE",
    "STRICT",
    "UNKNOWN",
    "BackendError",
    "CompileError",
    "DType",
    "JitConfig",
    "KernelMod",
    "MsopsWarning",
    "OpSpec",
    "Parameter",
    "ParameterTuple",
    "Tensor",
    "TensorSpec",
    "TraceError",
    "UnsupportedError",
    "Validator",
    "bfloat16",
    "bool_",
    "call",
    "complex64",
    "complex128",
    "double",
    "dtype",
    "dtype_to_nptype",
    "explain",
    "float16",
    "float32",
    "float64",
    "get_context",
    "get_seed",
    "grad",
    "half",
    "int8",
    "int16",
    "int32",
    "int64",
    "jit",
    "load_checkpoint",
    "load_param_into_net",
    "mutable",
    "nn",
    "ops",
    "prepare",
    "pytype_to_dtype",
    "register_batching",
    "register_bprop",
    "register_composite",
    "register_elementwise",
    "register_forward",
    "register_infer_shape",
    "register_infer_type",
    "register_kernel",
    "register_no_gradient",
    "register_traits",
    "register_value_dependent",
    "save_checkpoint",
    "set_context",
    "set_deterministic",
    "set_device",
    "set_seed",
    "single",
    "tensor",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "use_backend",
    "use_cores",
    "use_winograd",
    "value_and_grad",
    "vjp",
    "vmap",
]

vars(ops).update(GradOperation=_GradOperation, grad=grad, value_and_grad=value_and_grad, vmap=vmap)
vars(ops).update(bprop_getters=_bprop_getters, vjp=vjp)
_aliases.install()
_import_on_first_use(__name__, "mint", "numpy")
