"""The package installs from a wheel and from a git URL, and its quick start runs there.

These tests download the dependencies from the package index.
"""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import drjit as dr
import pages
import pytest

from slang2drjit.model import toolkits

pytestmark = pytest.mark.package

ROOT = Path(__file__).parent.parent
GPU_EXTRAS = []
if dr.has_backend(dr.JitBackend.CUDA):
    GPU_EXTRAS = ["cuda12" if toolkits.driver_version() < (13, 0) else "cuda"]


def run(*command, cwd, **variables):
    """With nothing in the environment that leads back to the checkout."""
    hidden = ("PYTHONPATH", "SLANGC_PATH", "GIT_")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(hidden)} | variables
    done = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A copy of the working tree, so that changes are tested before they are committed."""
    folder = tmp_path_factory.mktemp("project")
    shutil.copytree(ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(project, tmp_path_factory):
    """It is built from the source archive, which tests that too."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, project, cwd=folder)
    return next(folder.glob("*.whl"))


def install_and_start(location, extras, folder):
    python = folder / "venv" / "bin" / "python"
    requirement = f"slang2drjit[{','.join(extras)}] @ {location}" if extras else location
    try:
        run(sys.executable, "-m", "venv", "venv", cwd=folder)
        run(python, "-m", "pip", "install", "--no-compile", requirement, cwd=folder)
        home = run(python, "-c", "import slang2drjit; print(slang2drjit.__file__)", cwd=folder)
        assert Path(home.strip()).is_relative_to(folder)
        assert pages.has_programs(ROOT / "README.md"), "the README has no quick start"
        cache = str(folder / "cache")
        run(python, pages.__file__, ROOT / "README.md", cwd=folder, SLANG2DRJIT_CACHE_DIR=cache)
    finally:
        shutil.rmtree(folder / "venv", ignore_errors=True)  # pytest would keep 1 GB for each run


def test_the_wheel_is_pure_and_holds_every_file(project, wheel):
    source = project / "src"
    files = {str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == files
    assert wheel.name.endswith("-py3-none-any.whl")


def test_quick_start_from_a_wheel(wheel, tmp_path):
    install_and_start(wheel.as_uri(), ["cpu", *GPU_EXTRAS], tmp_path)


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_quick_start_from_a_git_url(project, tmp_path):
    repository = shutil.copytree(project, tmp_path / "repository")
    git = ["git", "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgSign=false"]
    for arguments in ("init", "add .", "commit --no-verify -m Test"):
        run(*git, *arguments.split(), cwd=repository)
    # Where the system has a C++ compiler, this also tests an install without the extra.
    extras = [] if shutil.which("clang++") or shutil.which("g++") else ["cpu"]
    install_and_start(f"git+{repository.as_uri()}", extras + GPU_EXTRAS, tmp_path)
