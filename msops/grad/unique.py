"""These have no gradient. `vmap` loops over their inputs, as each decides a shape."""

from msops.grad.registry import register_no_gradient

register_no_gradient("Unique", "MaskPositions")
