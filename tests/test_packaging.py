"""The project installs from a wheel and from a git URL, and works away from its checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parent.parent
SCRIPT = r"""
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for cell in ["%load_ext tracefn", "%%tracefn double(x: f32[n])\n2 * x", "print(double([1, 2]))"]:
    shell.run_cell(cell).raise_error()
import tracefn, tracefn_ipython
print(tracefn.__file__, tracefn_ipython.__file__)
"""


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "source"
    for folder in ("src", "kernelext"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    return copy


def wheel(source):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", source)
    return next((source / "dist").glob("*.whl"))


def git_url(source):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-C", source]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        run(*git, *step)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("requirement", [wheel, git_url])
def test_an_installed_copy_runs_a_cell(requirement, source, tmp_path):
    target = tmp_path / "site-packages"
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    run(sys.executable, "-m", "pip", "install", *offline, "--target", target, requirement(source))
    shutil.rmtree(source)
    environment = os.environ | {"PYTHONPATH": str(target), "IPYTHONDIR": str(tmp_path / "ipython")}
    output = run(sys.executable, "-c", SCRIPT, cwd=tmp_path, env=environment)
    assert "[2. 4.]" in output
    assert "double: 1 trace, 1 XLA compile" in output
    assert output.count(str(target)) == 2
    assert len(list(target.glob("*/py.typed"))) == 2
