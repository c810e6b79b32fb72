"""Fast, repeatable pooling and convolution in MindSpore's style."""

from msops.common.context import *  # noqa: F403
from msops.common.dtype import *  # noqa: F403
from msops.common.validator import Validator  # noqa: F401
from msops.kernels.backend import use_backend  # noqa: F401
