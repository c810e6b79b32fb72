"""Where version 0.1 kept the accelerated layers. The models that it pickled look for them here."""

from msops.bridges.torch.layers import REPLACEMENTS

globals().update({kind.__name__: kind for kind in REPLACEMENTS.values()})
