"""Lp pooling is a composite of powers and average pooling."""

from msops.common.registry import newcomers
from msops.common.traits import register_traits
from msops.grad.composite import register_composite
from msops.infer.channels_last import with_moved_format
from msops.ops.pooling.lp import window_norms

newcomers.add("LPPool")
register_composite("LPPool")(window_norms)
register_traits("LPPool", channels_last=with_moved_format)
