"""The front ends: they check and record the attributes, and compute nothing."""

import msops as ms

IntOrPair = int | tuple[int, int]


def _record(
    op: ms.ops.Primitive, output_size: IntOrPair, spatial_scale: float, sampling_ratio: int
) -> None:
    check = ms.Validator(op.name)
    op.add_prim_attr("output_size", check.check_ints("output_size", output_size, 2, 1, 2**15))
    op.add_prim_attr("spatial_scale", check.check_number("spatial_scale", spatial_scale, 0, 2**15))
    op.add_prim_attr("sampling_ratio", check.check_int("sampling_ratio", sampling_ratio, 1, 64))


class RoIAlign(ms.ops.Primitive):
    r"""Cuts each box into bins, and averages bilinear samples of the image in each.

    .. math::
        y[k, c, i, j] = \frac{1}{s^2} \sum_{u, v < s}
        x_{n_k, c}\left(t_k + \left(i + \frac{u + 0.5}{s}\right) h_k,\;
        l_k + \left(j + \frac{v + 0.5}{s}\right) w_k\right)

    The box's corner is :math:`(t_k, l_k)`, and a bin is :math:`h_k` by :math:`w_k`. Pixel centres
    lie at half-integers. A sample more than half a pixel outside the image counts as 0.

    Args:
        output_size (int or tuple): The bins along the height and the width.
        spatial_scale (float): Pixels of `x` to one unit of the boxes. Default: 1.0.
        sampling_ratio (int): :math:`s`, the samples along each side of a bin. Default: 2.

    Inputs:
        - **x** (Tensor) - Floats of shape (N, C, H, W).
        - **boxes** (Tensor) - float32 of shape (K, 5): the index of an image, then left, top,
          right and bottom. They have no gradient.

    Outputs:
        Tensor of the dtype of `x` and of shape (K, C, *output_size).

    Raises:
        TypeError: If an argument or a dtype is of another type.
        ValueError: If an argument or a shape is out of range, or a box names no image of `x` or
            is not finite.

    Supported Platforms:
        ``CPU`` ``GPU``

    Examples:
        >>> import msops as ms
        >>> from roi_align import RoIAlign
        >>> x = ms.Tensor([[[[0.0, 2.0, 4.0, 6.0]]]])
        >>> print(RoIAlign((1, 2))(x, ms.Tensor([[0.0, 1.0, 0.0, 3.0, 1.0]])))
        [[[[2. 4.]]]]
    """

    @ms.ops.prim_attr_register
    def __init__(
        self, output_size: IntOrPair, spatial_scale: float = 1.0, sampling_ratio: int = 2
    ) -> None:
        _record(self, output_size, spatial_scale, sampling_ratio)
        self.init_prim_io_names(inputs=["x", "boxes"], outputs=["y"])


class RoIAlignGrad(ms.ops.Primitive):
    r"""The gradient of RoIAlign. On a GPU its last bits may change from run to run.

    .. math::
        dx_p = \sum_o dy_o \frac{\partial y_o}{\partial x_p}

    Args:
        output_size (int or tuple): As for RoIAlign.
        spatial_scale (float): As for RoIAlign.
        sampling_ratio (int): As for RoIAlign.

    Inputs:
        - **x** (Tensor) - The forward input. Only its shape and dtype matter.
        - **boxes** (Tensor) - As for RoIAlign.
        - **dy** (Tensor) - The gradient of the forward output.

    Outputs:
        Tensor, with the shape and dtype of `x`.

    Raises:
        TypeError: As for RoIAlign, or if `dy` is not of the dtype of `x`.
        ValueError: As for RoIAlign, or if `dy` is not of the forward output's shape.

    Supported Platforms:
        ``CPU`` ``GPU``

    Examples:
        >>> import msops as ms
        >>> from roi_align import RoIAlignGrad
        >>> x, boxes = ms.Tensor([[[[0.0, 0.0]]]]), ms.Tensor([[0.0, 0.0, 0.0, 2.0, 1.0]])
        >>> print(RoIAlignGrad(1)(x, boxes, ms.Tensor([[[[6.0]]]])))
        [[[[3. 3.]]]]
    """

    @ms.ops.prim_attr_register
    def __init__(
        self, output_size: IntOrPair, spatial_scale: float = 1.0, sampling_ratio: int = 2
    ) -> None:
        _record(self, output_size, spatial_scale, sampling_ratio)
        self.init_prim_io_names(inputs=["x", "boxes", "dy"], outputs=["dx"])
