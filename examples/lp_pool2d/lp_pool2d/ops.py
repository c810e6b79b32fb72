"""The front ends: they check and record the attributes, and compute nothing."""

import math

import msops as ms

IntOrPair = int | tuple[int, int]


def _record(
    op: ms.ops.Primitive, p: float, kernel_size: IntOrPair, stride: IntOrPair | None
) -> None:
    check = ms.Validator(op.name)
    if math.isinf(check.check_number("p", p, low=1)):
        check.fail("p", "finite (max pooling is the limit)", p)
    stride = kernel_size if stride is None else stride
    op.add_prim_attr("p", float(p))
    op.add_prim_attr("kernel_size", check.check_ints("kernel_size", kernel_size, 2, 1, 2**31))
    op.add_prim_attr("stride", check.check_ints("stride", stride, 2, 1, 2**31))


class LpPool2d(ms.ops.Primitive):
    r"""Takes the p-norm of each 2-D window.

    .. math::
        y[n, c, i, j] = \left( \sum_{u, v} |x[n, c, i s_h + u, j s_w + v]|^p \right)^{1/p}

    Args:
        p (float): The power, finite and at least 1.
        kernel_size (int or tuple): The window's height and width.
        stride (int or tuple): The step between windows. Default: `kernel_size`.

    Inputs:
        - **x** (Tensor) - Floats of shape (N, C, H, W).

    Outputs:
        Tensor of the dtype of `x`, with a value for each window that fits.

    Raises:
        TypeError: If an argument is of another type, or `x` is not of a float dtype.
        ValueError: If an argument is out of range, `x` is not of rank 4, or no window fits.

    Supported Platforms:
        ``CPU`` ``GPU``

    Examples:
        >>> import msops as ms
        >>> from lp_pool2d import LpPool2d
        >>> print(LpPool2d(2, (1, 2))(ms.Tensor([[[[3.0, -4.0, 0.0, 2.0]]]])))
        [[[[5. 2.]]]]
    """

    @ms.ops.prim_attr_register
    def __init__(self, p: float, kernel_size: IntOrPair, stride: IntOrPair | None = None) -> None:
        _record(self, p, kernel_size, stride)
        self.init_prim_io_names(inputs=["x"], outputs=["y"])


class LpPool2dGrad(ms.ops.Primitive):
    r"""The gradient of LpPool2d. It is 0 where `x` is 0.

    .. math::
        dx_i = \text{sign}(x_i) \sum_{o \ni i} dy_o \left( \frac{|x_i|}{y_o} \right)^{p - 1}

    Args:
        p (float): As for LpPool2d.
        kernel_size (int or tuple): As for LpPool2d.
        stride (int or tuple): As for LpPool2d.

    Inputs:
        - **x** (Tensor) - The forward input.
        - **y** (Tensor) - The forward output.
        - **dy** (Tensor) - The gradient of `y`.

    Outputs:
        Tensor, with the shape and dtype of `x`.

    Raises:
        TypeError: If an argument is of another type, or the inputs are not of one float dtype.
        ValueError: If an argument is out of range, or the shapes do not fit the window.

    Supported Platforms:
        ``CPU`` ``GPU``

    Examples:
        >>> import msops as ms
        >>> from lp_pool2d import LpPool2dGrad
        >>> x, y = ms.Tensor([[[[3.0, -4.0]]]]), ms.Tensor([[[[5.0]]]])
        >>> print(LpPool2dGrad(2, (1, 2))(x, y, ms.ops.ones_like(y)))
        [[[[ 0.6 -0.8]]]]
    """

    @ms.ops.prim_attr_register
    def __init__(self, p: float, kernel_size: IntOrPair, stride: IntOrPair | None = None) -> None:
        _record(self, p, kernel_size, stride)
        self.init_prim_io_names(inputs=["x", "y", "dy"], outputs=["dx"])
