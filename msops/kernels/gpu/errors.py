"""What can go wrong with a CUDA launch."""

from __future__ import annotations

from msops.common.errors import MsopsWarning

__all__ = ["KernelFault", "KernelWarning", "LaunchError"]


class LaunchError(ValueError, TypeError):
    """A launch that no device accepts, or whose arguments do not match the kernel's signature."""


class KernelFault(RuntimeError):
    """The simulator caught a kernel doing what is undefined on a device.

    Attributes:
        kernel: Its name, with the template arguments.
        block: The block's index. For an unwritten output, it is that of the thread that wrote the
            element before, or None if there is none.
        thread: The thread's index, likewise.
        location: "file:line" in the kernel's source, or None if that is unknown.
    """

    kernel: str = ""
    block: tuple[int, ...] | None = None
    thread: tuple[int, ...] | None = None
    location: str | None = None


class KernelWarning(MsopsWarning):
    """The simulator saw a kernel do what works on a device, but is often a mistake."""
