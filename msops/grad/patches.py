"""Im2Col and Col2Im are composites of Gather and of its gradient."""

from __future__ import annotations

from msops.common.registry import newcomers
from msops.grad.composite import register_composite
from msops.ops.patches import to_columns, to_image

newcomers.update(("Im2Col", "Col2Im"))
register_composite("Im2Col")(to_columns)
register_composite("Col2Im")(to_image)
