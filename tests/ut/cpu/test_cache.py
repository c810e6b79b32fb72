"""The cache of compiled code, when its folder or its files are not as they should be."""

import os
import stat
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from msops.common.errors import MsopsWarning
from msops.kernels.build import cache
from tests.ut.cpu.probe import finish, run, start


@pytest.fixture
def folder(tmp_path, monkeypatch):
    path = tmp_path / "not yet" / "a cache"
    monkeypatch.setenv("MSOPS_CACHE_DIR", str(path))
    return path


@pytest.fixture
def builds():
    return []


@pytest.fixture
def fetch(folder, builds):
    def build(path):
        builds.append(path)
        path.write_bytes(b"code")

    return lambda *key: cache.fetch("kernel.so", key, build)


def test_a_key_is_built_once_into_a_private_folder(fetch, folder, builds):
    with ThreadPoolExecutor(8) as threads:
        (path,) = set(threads.map(fetch, ["key"] * 8))
    assert (path.parent, path.read_bytes(), len(builds)) == (folder, b"code", 1)
    assert not any(stat.S_IMODE(each.stat().st_mode) & 0o077 for each in (folder, path))
    assert len({path, fetch("k", "ey"), fetch("ke", b"y")}) == 3


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b"co"),
        lambda path: path.write_bytes(b"cade"),
        lambda path: path.unlink(),
        lambda path: path.chmod(0o777),
        lambda path: path.with_suffix(".so.sha256").write_bytes(b"\xff" * 100),
        lambda path: path.with_suffix(".so.sha256").unlink(),
    ],
)
def test_a_damaged_entry_is_built_again(fetch, builds, damage):
    damage(fetch("key"))
    assert fetch("key").read_bytes() == fetch("key").read_bytes() == b"code"
    assert len(builds) == 2


def test_an_interrupted_build_leaves_nothing_to_load(fetch, folder):
    def interrupted(path):
        path.write_bytes(b"co")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.fetch("kernel.so", ["key"], interrupted)
    assert [path.suffix for path in folder.iterdir()] == [".sha256"]
    assert fetch("key").read_bytes() == b"code"


def test_a_folder_that_cannot_be_made_warns_once(fetch, folder):
    folder.parent.write_text("a file is in the way")
    with pytest.warns(MsopsWarning, match="Set MSOPS_CACHE_DIR") as warnings:
        assert fetch("one").read_bytes() == fetch("two").read_bytes() == b"code"
    assert len(warnings) == 1


def test_a_read_only_folder_still_serves_what_it_has(fetch, folder, monkeypatch):
    kept, real_open = fetch("kept"), os.open

    def refusing_open(path, flags, *args, **kwargs):  # Permissions would not stop root.
        if flags & os.O_CREAT and str(path).startswith(str(folder)):
            raise OSError(30, "Read-only file system")
        return real_open(path, flags, *args, **kwargs)

    monkeypatch.setattr(os, "open", refusing_open)
    assert fetch("kept") == kept
    with pytest.warns(MsopsWarning, match="Read-only file system"):
        new = fetch("new")
    assert new.read_bytes() == b"code"
    assert new.parent.parent.samefile(tempfile.gettempdir())


def test_a_folder_that_all_may_write_to_gets_a_private_one_inside(fetch, folder):
    folder.mkdir(parents=True)
    folder.chmod(0o1777)
    own = fetch("key").parent
    assert (own.parent, stat.S_IMODE(own.stat().st_mode)) == (folder, 0o700)


def test_the_default_folder_needs_no_platformdirs(tmp_path, monkeypatch):
    monkeypatch.delenv("MSOPS_CACHE_DIR", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "platformdirs", None)
    assert cache.cache_folder() == tmp_path / ".cache" / "msops"


def test_eight_processes_compile_at_once_and_a_truncated_library_is_replaced(folder):
    code = "print(len(visit(1)[0]))"
    assert [finish(process) for process in [start(code) for _ in range(8)]] == ["1\n"] * 8
    assert sorted(path.suffix for path in folder.iterdir()) == [".sha256"] * 2 + [".so"] * 2
    for library in folder.glob("*.so"):
        os.truncate(library, library.stat().st_size // 2)
    assert run(code) == "1\n"


def test_the_cache_needs_nothing_that_windows_lacks(tmp_path):
    code = (
        "import os, sys\n"
        "del os.getuid, os.fork, os.register_at_fork\n"
        "sys.modules['fcntl'] = None\n"
        "from msops.kernels.build import cache\n"
        "os.chmod(cache.cache_folder(), 0o777)\n"  # What Windows reports of any folder.
        "for text in ('first', 'second'):\n"
        "    print(cache.fetch('a.cubin', ['k'], lambda file: file.write_text(text)).read_text())"
    )
    environment = {**os.environ, "MSOPS_CACHE_DIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert output.split() == ["first", "first"]
