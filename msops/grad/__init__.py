"""Gradients and batching: the rules of each operator family, `grad` and `vmap`."""

from msops.common.modules import import_all

import_all(__name__)
