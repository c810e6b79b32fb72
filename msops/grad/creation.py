"""Fill and Range have no input, so there is nothing to differentiate or to batch."""

from msops.grad.registry import register_no_gradient

register_no_gradient("Fill", "Range")
