"""The lifecycle that every kernel follows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

from msops.common.dtype import DType
from msops.common.spec import Array, Arrays, OpSpec, Shape, Specs

F = TypeVar("F", bound=Callable[..., Any])


class KernelMod:
    """One operator's code on one back end: `init`, `resize`, many `launch`es, `reset_resource`.

    Attributes:
        op: The operator's name and attributes.
        backend: The name of the back end that runs this instance.
        workspace_size: The bytes of scratch memory that `launch` needs. Set it in `resize`.
        variant: The algorithm chosen, for `explain`.
        source: The code compiled, for `explain`.
        takes_strided_inputs: Set it to receive inputs with any strides. Otherwise the runtime
            first copies those that are not C-contiguous.
        takes_chain: Whether it runs the fused elementwise operators in the attribute `chain`.
    """

    takes_strided_inputs: ClassVar[bool] = False
    takes_chain: ClassVar[bool] = False
    _dtypes: ClassVar[frozenset[DType]] = frozenset()
    _borrowed: KernelMod | None = None  # Another kernel that `launch` hands its work to.

    workspace_size: int = 0
    variant: str = ""
    source: str = ""

    def __init__(self, op: OpSpec, backend: str = "reference") -> None:
        self.op = op
        self.backend = backend

    @classmethod
    def get_op_support(cls) -> frozenset[DType]:
        """The dtypes that this kernel was registered for."""
        return cls._dtypes

    @classmethod
    def accepts(cls, op: OpSpec, inputs: Specs) -> bool:
        """False leaves a call with these dtypes and attributes to the reference kernel."""
        return True

    def init(self, inputs: Specs, outputs: Specs) -> None:
        """Picks the code for the dtypes and attributes. It must not depend on sizes."""

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        """Plans for these shapes. After `reset_resource` it may be called again with others."""

    def freeze(self, inputs: Sequence[Array | None]) -> None:
        """Offers, after `resize`, the inputs that will never change (None for the others).

        A kernel may pack them now and lower `workspace_size`. `launch` still receives them.
        """

    def output_bounds(self, inputs: Specs) -> Sequence[Shape]:
        """The greatest shape of each output, for an operator whose data decides its shapes."""
        raise NotImplementedError(
            f"For '{self.op.name}', inference left a size unknown although every input is known. "
            "If the data decides it, the kernel must define output_bounds."
        )

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> Sequence[Shape] | None:
        """Writes every element of `outputs`, and changes neither `inputs` nor `self`.

        Several threads may launch one kernel at once, each with its own buffers. All arrays are
        in native byte order and aligned to their item size, and outputs are C-contiguous.
        `workspace` holds at least `workspace_size` bytes as uint8, aligned to 64 (None if that
        is 0). An input may be empty; if every output is empty there is no launch.

        Only a kernel with `output_bounds` returns something: the true shapes of its outputs,
        whose elements it has written at the front of each buffer.
        """
        raise NotImplementedError(f"{type(self).__name__} must define launch.")

    def reset_resource(self) -> None:
        """Releases what `resize` and `freeze` made. No launch is running when it is called."""


def replayable(launch: F) -> F:
    """Marks the `launch` of a CudaKernel that does nothing but call its plans, alike every time.

    A graph on a GPU then runs it only once, on stand-ins for its buffers, and repeats the launches
    that it saw. It may read the buffers' shapes and dtypes, `reshape`, `view` and `fill` them,
    slice their first axis, and use `FirstError.check`.
    """
    launch._is_replayable = True  # type: ignore[attr-defined]
    return launch


def is_replayable(kernel: KernelMod) -> bool:
    is_marked = hasattr(kernel.launch, "_is_replayable")
    return is_marked and (kernel._borrowed is None or is_replayable(kernel._borrowed))


class ArrayKernel(KernelMod):
    """A reference kernel that calls only NumPy functions which hand CuPy arrays over to CuPy.

    Where its operator has no CUDA kernel it runs on the GPU as it is, and tensors stay there.
    """


class DefinedKernel(KernelMod):
    """A reference kernel that is made of other operators, and so runs on any back end."""


class ViewKernel(KernelMod):
    """A kernel whose one output is a view of its one input, for NumPy and CuPy arrays alike.

    Pynative mode returns the view itself. A graph needs no launch for one that `keeps_order`, as
    a reshape does. Otherwise `launch` copies it.
    """

    takes_strided_inputs = True
    keeps_order: ClassVar[bool] = False

    def view(self, x: Array) -> Array:
        raise NotImplementedError(f"{type(self).__name__} must define view.")

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        outputs[0][...] = self.view(inputs[0])
