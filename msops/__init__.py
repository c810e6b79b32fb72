"""Fast, repeatable pooling and convolution in MindSpore's style."""

from msops import grad, nn, ops  # noqa: F401
from msops.common import dtype  # noqa: F401
from msops.common.context import *  # noqa: F403
from msops.common.dtype import *  # noqa: F403
from msops.common.parameter import *  # noqa: F403
from msops.common.tensor import *  # noqa: F403
from msops.common.validator import Validator  # noqa: F401
from msops.kernels.backend import use_backend  # noqa: F401
from msops.runtime import mutation  # noqa: F401
