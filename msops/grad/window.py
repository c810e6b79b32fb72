"""The windows have no gradient. `vmap` loops over their lengths, as each decides a shape."""

from msops.grad.registry import register_no_gradient
from msops.infer.window import WINDOWS

register_no_gradient(*WINDOWS)
