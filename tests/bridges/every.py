"""One call of each built-in operator, with what msops itself makes of it."""

import numpy as np

import msops as ms
from msops.runtime.dispatch import as_outputs
from msops.testing.sample import is_built_in, primitives, samples_of


def _first_plain_sample(name):
    for sample in samples_of(name):
        args = sample.args
        takes_dtype = any(isinstance(arg, ms.DType) for arg in args)
        if not sample.raises and args and isinstance(args[0], np.ndarray) and not takes_dtype:
            return sample
    return None


SAMPLES = {
    name: sample
    for name, kind in primitives().items()
    if is_built_in(kind) and (sample := _first_plain_sample(name))
}


def expected(sample):
    """The outputs, and the gradient of the first one's sum for the first input, if there is one."""
    x, *rest = (ms.Tensor(a) if isinstance(a, np.ndarray) else a for a in sample.args)
    outputs = as_outputs(sample.op(x, *rest))
    gradient = None
    if {x.dtype, outputs[0].dtype} <= ms.FLOATS:
        try:
            gradient = ms.grad(lambda x: as_outputs(sample.op(x, *rest))[0])(x).asnumpy()
        except RuntimeError as error:
            assert "Cannot differentiate" in str(error)
    return [y.asnumpy() for y in outputs], gradient
