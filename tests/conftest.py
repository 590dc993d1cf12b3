"""One fixture runs a test on every back end; a private cache keeps runs apart."""

import gc
import importlib
import inspect
import os
import shutil
import tempfile

import drjit as dr
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

BACKENDS = os.environ.get("SLANG2DRJIT_TEST_BACKENDS", "cuda,llvm").split(",")
_MISSING = {
    "cuda": (dr.JitBackend.CUDA, "no NVIDIA GPU or driver"),
    "llvm": (dr.JitBackend.LLVM, "Dr.Jit found no LLVM"),
}


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as a failure")


def pytest_configure(config):
    if "SLANG2DRJIT_CACHE_DIR" not in os.environ:
        folder = os.environ["SLANG2DRJIT_CACHE_DIR"] = tempfile.mkdtemp(prefix="slang2drjit-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def require(backend):
    if backend not in BACKENDS:
        pytest.skip(f"SLANG2DRJIT_TEST_BACKENDS leaves out {backend}")
    if not dr.has_backend(_MISSING[backend][0]):
        pytest.skip(_MISSING[backend][1])


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda_integration"):
        require("cuda")
    if os.name != "posix" and (marker := item.get_closest_marker("posix")):
        pytest.skip(f"Windows has no {marker.args[0]}")
    if "dr.freeze" in inspect.getsource(item.function):
        gc.collect()  # Dr.Jit aborts if an earlier test's NumPy memory is freed while it records


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = (
            "failed",
            f"skipped, in a lane that may not: {report.longrepr}",
        )
    return report


@pytest.fixture(
    scope="session", params=[pytest.param("cuda", marks=pytest.mark.cuda_integration), "llvm"]
)
def backend(request):
    require(request.param)
    return request.param


@pytest.fixture(scope="session")
def ad(backend):
    """`drjit.cuda.ad` or `drjit.llvm.ad`."""
    return importlib.import_module(f"drjit.{backend}.ad")


@pytest.fixture(scope="session")
def cpu():
    """`drjit.llvm.ad`, for tests in which the device plays no part."""
    require("llvm")
    return importlib.import_module("drjit.llvm.ad")
