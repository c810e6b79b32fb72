"""Optimizer updates have no gradient."""

from msops.grad.registry import register_no_gradient

register_no_gradient("SGDUpdate", "MomentumUpdate", "AdamUpdate")
