"""The programs that the export lane runs. `scripts/test export` installs them."""

import importlib.util
import os
import shutil

import pytest

_PROGRAMS = ("chromium", "glslang", "spirv-val", "xdotool", "Xvfb")
_PACKAGES = ("playwright", "vulkan", "wgpu")
# WebGPU on Chromium's own software renderer.
_WEBGPU = (
    "--enable-unsafe-webgpu",
    "--enable-features=Vulkan",
    *(f"--use-{x}=swiftshader" for x in ("vulkan", "angle", "webgpu-adapter")),
)


def pytest_runtest_setup(item):
    if item.get_closest_marker("export"):
        missing = [name for name in _PROGRAMS if not shutil.which(name)]
        missing += [name for name in _PACKAGES if not importlib.util.find_spec(name)]
        if missing:
            pytest.skip(f"needs {', '.join(missing)}: run scripts/test export")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    own = {name: value for name, value in os.environ.items() if not name.startswith("VK_")}
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=_WEBGPU, env=own
        )
