"""Installs msops in fresh environments, outside the checkout, and runs it there."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[1]

# Convolution, pooling and their gradients, on values that can be worked out on paper.
PROGRAM = """
import sys
import numpy as np
import msops as ms
from msops import ops

assert sys.prefix in ms.__file__, ms.__file__
x, w = np.arange(9, dtype=np.float32).reshape(1, 1, 3, 3), np.ones((1, 1, 2, 2), np.float32)

def net(x, w):
    return ops.max_pool2d(ops.conv2d(x, w), 2) + ops.avg_pool2d(x, 3) * 9

step = ms.value_and_grad(net, (0, 1))
for function in (step, ms.jit(step)):
    y, (dx, dw) = function(x, w)
    np.testing.assert_allclose(y.item(), 24 + 36, rtol=1e-6)
    np.testing.assert_allclose(dx.asnumpy()[0, 0], [[1, 1, 1], [1, 2, 2], [1, 2, 2]], rtol=1e-6)
    assert dw.tolist() == [[[[4, 5], [7, 8]]]]
steps = ms.explain(step, x, w).steps
print(*{s.backend for s in steps if "Conv" in s.op.name or "Pool" in s.op.name}, np.__version__)
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def find_python(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    for path in (*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")):
        if path and subprocess.run([path, "-V"], capture_output=True).returncode == 0:
            return path
    pytest.skip(f"Python {version} is not installed")


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)  # The wheel, from the sdist.
    return {
        "wheel": next(folder.glob("*.whl")),
        "sdist": next(folder.glob("*.tar.gz")),
        "git": f"git+{ROOT.as_uri()}",
    }


class Environment:
    def __init__(self, python, folder, *requirements):
        self.folder, self.bin = folder, folder / "env/bin"
        self.variables = {
            name: value
            for name, value in os.environ.items()
            if name not in ("CXX", "PYTHONPATH") and not name.startswith("MSOPS_")
        } | {"MSOPS_CACHE_DIR": str(folder / "cache")}
        run(python, "-m", "venv", folder / "env")
        self.run("pip", "install", *requirements)

    def run(self, program, *arguments, **variables):
        return run(self.bin / program, *arguments, cwd=self.folder, env=self.variables | variables)


@pytest.mark.parametrize(
    ("source", "version", "numpy"),
    [("wheel", "3.10", "1.26"), ("sdist", "3.13", "2"), ("git", "3.12", "2")],
)
def test_each_source_installs_and_runs_natively(sources, tmp_path, source, version, numpy):
    environment = Environment(find_python(version), tmp_path, sources[source], f"numpy=={numpy}.*")
    assert environment.run("python", "-c", PROGRAM).stdout.startswith(f"cpu {numpy}.")
    environment.run("msops", "new", "my_op")
    assert " 0 failed" in environment.run("msops", "check", "my_op").stdout


def test_without_a_system_compiler(sources, tmp_path):
    environment = Environment(sys.executable, tmp_path, sources["wheel"])
    bare = {"PATH": str(environment.bin)}
    done = environment.run("python", "-c", PROGRAM, **bare)
    assert done.stdout.startswith("reference ")
    assert done.stderr.count("MsopsWarning") == 1
    environment.run("pip", "install", f"{sources['wheel']}[compiler]")
    assert environment.run("python", "-c", PROGRAM, **bare).stdout.startswith("cpu ")


def test_the_wheel_holds_the_whole_package_and_nothing_else(sources):
    tracked = run("git", "ls-files", "msops", cwd=ROOT).stdout.split()
    packed = [
        name for name in zipfile.ZipFile(sources["wheel"]).namelist() if "dist-info" not in name
    ]
    assert sorted(packed) == sorted(tracked)
    assert "msops/py.typed" in packed
