"""The on-disk cache of compiled code. Entries are found by content, and checked before use."""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from msops.common.errors import warn_once

being_built: list[str] = []  # For whoever tells the user why it is taking so long.


def cache_folder() -> Path:
    """Where compiled code is kept. It may not exist yet."""
    if chosen := os.environ.get("MSOPS_CACHE_DIR"):
        return Path(os.path.abspath(os.path.expanduser(chosen)))
    try:
        from platformdirs import user_cache_path
    except ImportError:
        return Path(os.path.abspath(os.path.expanduser("~/.cache/msops")))
    return user_cache_path("msops", appauthor=False)


def fetch(name: str, key: Iterable[str | bytes], build: Callable[[Path], object]) -> Path:
    """The cached file for `key`, made by `build(path)` if it is missing or damaged.

    Args:
        name: A readable file name with its suffix, such as "pad.so".
        key: Everything that the file's content depends on.
        build: Writes the file at the path given, whose folder it may use for scratch files.
    """
    digest = hashlib.sha256()
    for part in key:
        data = part.encode(errors="surrogateescape") if isinstance(part, str) else part
        digest.update(b"%d:" % len(data) + data)
    stem, suffix = os.path.splitext(name)
    file_name = f"{stem}-{digest.hexdigest()[:32]}{suffix}"

    folder = cache_folder()
    with contextlib.ExitStack() as stack:
        try:
            path = _private(folder) / file_name
            if _intact(path):
                return path
            scratch = stack.enter_context(_claim(path))
        except OSError as error:
            warn_once(
                ("cache", folder),
                f"msops cannot keep compiled kernels in {folder} ({error.strerror}), so every run "
                "compiles them again. Set MSOPS_CACHE_DIR to a folder of your own.",
            )
            path = _temporary_folder(os.getpid()) / file_name
            scratch = stack.enter_context(_claim(path))
        if not _intact(path):  # Whoever held the lock may have built it meanwhile.
            draft = scratch / name
            being_built.append(name)
            stack.callback(being_built.remove, name)
            build(draft)
            draft.chmod(0o700)
            checksum = _checksum(draft)
            os.replace(draft, path)
            _checksum_file(path).write_bytes(checksum)
        return path


def _private(folder: Path) -> Path:
    """`folder`, or a subfolder of this user's if others could plant code in it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if _trusted(folder):
        return folder
    own = folder / f"user-{os.getuid()}"
    own.mkdir(mode=0o700, exist_ok=True)
    if own.is_symlink() or not _trusted(own):
        raise PermissionError(0, "other users can write to it")
    return own


def _trusted(path: Path) -> bool:
    status = path.stat()
    if not hasattr(os, "getuid"):  # On Windows a mode says nothing of other users.
        return True
    return status.st_uid in (os.getuid(), 0) and not status.st_mode & stat.S_IWOTH


def _checksum(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


def _checksum_file(path: Path) -> Path:
    return path.with_name(path.name + ".sha256")


def _intact(path: Path) -> bool:
    """Loading a truncated library kills the process, so each is read through first."""
    try:
        return _trusted(path) and _checksum_file(path).read_bytes() == _checksum(path)
    except OSError:
        return False


@contextlib.contextmanager
def _claim(path: Path) -> Iterator[Path]:
    """Locks one entry against other threads and processes, and yields a scratch folder."""
    lock = os.open(_checksum_file(path), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        _flock(lock, "LOCK_EX")
        with tempfile.TemporaryDirectory(
            prefix="building-", dir=path.parent, ignore_cleanup_errors=True
        ) as scratch:
            yield Path(scratch)
    finally:
        _flock(lock, "LOCK_UN")  # Closing is not enough if a forked child has a copy.
        os.close(lock)


def _flock(file: int, operation: str) -> None:
    """Windows and some file systems have no such locks, which only makes them repeat work."""
    with contextlib.suppress(ImportError, OSError):
        import fcntl

        fcntl.flock(file, getattr(fcntl, operation))


@functools.cache
def _temporary_folder(owner: int) -> Path:
    folder = tempfile.mkdtemp(prefix="msops-")

    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    atexit.register(remove)
    return Path(folder)
