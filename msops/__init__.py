"""Fast, repeatable pooling and convolution in MindSpore's style."""

from msops import nn, ops
from msops.common import context, dtype  # noqa: F401
from msops.common.context import *  # noqa: F403
from msops.common.dtype import *  # noqa: F403
from msops.common.errors import *  # noqa: F403
from msops.common.initializer import get_seed, set_seed  # noqa: F401
from msops.common.parameter import *  # noqa: F403
from msops.common.tensor import *  # noqa: F403
from msops.common.validator import Validator  # noqa: F401
from msops.grad.transforms import GradOperation, grad, value_and_grad  # noqa: F401
from msops.grad.vmap import vmap
from msops.kernels.backend import use_backend  # noqa: F401
from msops.kernels.cpu.cores import use_cores  # noqa: F401
from msops.runtime.executor import prepare  # noqa: F401
from msops.runtime.graph.explain import explain  # noqa: F401
from msops.runtime.graph.jit import jit  # noqa: F401

vars(ops).update(GradOperation=GradOperation, vmap=vmap)
globals().update(
    {name: getattr(nn, name) for name in dir(nn) if name.endswith(("checkpoint", "into_net"))}
)
