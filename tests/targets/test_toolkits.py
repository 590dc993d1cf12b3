"""Which NVRTC is chosen, and what users are told to install. The toolkits here are empty files."""

import subprocess
import sys
from pathlib import Path

import drjit as dr
import pytest

from slang2drjit import (
    ArgumentError,
    CompileError,
    LaunchError,
    UnsupportedCapability,
    capabilities,
    loadSource,
)
from slang2drjit.build.store import source
from slang2drjit.cli import bundle
from slang2drjit.model import remedies, toolkits
from slang2drjit.model.platforms import WINDOWS
from slang2drjit.runtime.devices import select
from slang2drjit.runtime.values import dtypes
from slang2drjit.targets.cuda.nvrtc import compile_cuda


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """`machine(driver, *versions)` lays out those NVRTCs as pip does, and hides all others."""
    homes = toolkits._homes
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv(toolkits.VARIABLE, raising=False)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    monkeypatch.setattr(
        toolkits, "_homes", lambda: (x for x in homes() if tmp_path in x[0].parents)
    )

    def make(driver, *versions):
        monkeypatch.setattr(toolkits, "driver_version", lambda: driver)
        for major, minor in versions:
            home = tmp_path / "nvidia" / ("cu13" if major == 13 else "cuda_nvrtc")
            folder = home / ("lib" if not WINDOWS else "bin/x86_64" if major == 13 else "bin")
            names = f"libnvrtc.so.{major}", f"libnvrtc-builtins.so.{major}.{minor}"
            if WINDOWS:
                names = f"nvrtc64_{major}0_0.dll", f"nvrtc-builtins64_{major}{minor}.dll"
            for made in (folder, home.with_name(home.name.replace("nvrtc", "runtime")) / "include"):
                made.mkdir(parents=True)
            for name in names:
                (folder / name).touch()

    return make


@pytest.mark.parametrize(
    ("driver", "target", "version", "headers"),
    [
        ((12, 2), "sm_75", (12, 9), "cuda_runtime"),
        ((13, 0), "sm_120", (13, 1), "cu13"),
        ((13, 0), "sm_70", (12, 9), "cuda_runtime"),
        ((14, 0), "sm_90", (13, 1), "cu13"),
        (None, "compute_90", (13, 1), "cu13"),
    ],
)
def test_the_newest_that_suits_is_chosen_with_its_headers(
    machine, driver, target, version, headers
):
    machine(driver, (12, 9), (13, 1))
    toolkit = toolkits.choose(target)
    assert (toolkit.version, [x.parent.name for x in toolkit.includes]) == (version, [headers])


@pytest.mark.parametrize(
    ("driver", "versions", "target", "error", "message"),
    [
        ((12, 4), [], "sm_86", CompileError, r'missing.*"slang2drjit\[cuda12\]"'),
        ((13, 0), [], "sm_86", CompileError, r'missing.*"slang2drjit\[cuda\]"'),
        ((13, 0), [(11, 8)], "sm_86", CompileError, r'12.1 or later.*"slang2drjit\[cuda\]"'),
        ((12, 4), [(13, 0)], "sm_86", CompileError, r"13.0 is too new.*12.4.*\[cuda12\]"),
        ((13, 0), [(13, 0)], "sm_61", UnsupportedCapability, r"13.0 cannot.*\[cuda12\]"),
        ((12, 8), [(12, 4)], "sm_120", UnsupportedCapability, '"nvidia-cuda-nvrtc-cu12>=12.8"'),
    ],
)
def test_what_does_not_suit_is_an_error_with_its_fix(
    machine, driver, versions, target, error, message
):
    machine(driver, *versions)
    with pytest.raises(error, match=message):
        compile_cuda("", target=target, headers={}, flags=(), fast_math=False)


def test_a_variable_overrides_the_choice_and_the_key_follows(machine, monkeypatch):
    machine((12, 2), (12, 9), (13, 1))
    keys = []
    for wanted, version in (("", (12, 9)), ("13", (13, 1)), ("12.9", (12, 9))):
        monkeypatch.setenv(toolkits.VARIABLE, wanted)
        assert toolkits.choose().version == version
        keys.append(source._toolchain("cubin", ("sm_90",)))
    assert keys[0] == keys[2] != keys[1]
    monkeypatch.setenv(toolkits.VARIABLE, "12.4")
    with pytest.raises(ArgumentError, match="is '12.4', but no such.*13.1, 12.9"):
        toolkits.choose()


@pytest.mark.parametrize(("release", "lends"), [(13000, True), (12080, False)])
def test_a_system_toolkit_lends_headers_only_to_its_own_series(machine, tmp_path, release, lends):
    machine((13, 0), (13, 0))
    include = tmp_path / "cuda" / "include"
    (include / "crt").mkdir(parents=True)
    (include / "cuda_runtime_api.h").write_text(f"#define CUDART_VERSION  {release}\n")
    assert (include in toolkits.choose().includes) == lends


@pytest.mark.parametrize(("version", "has_own_cubin"), [((12, 4), False), ((12, 8), True)])
def test_default_targets_leave_to_ptx_what_nvrtc_cannot_build(machine, version, has_own_cubin):
    machine(None, version)
    targets = bundle._default_targets()
    assert ("sm_120" in targets) == has_own_cubin and "compute_90" in targets


def test_the_nvrtc_that_is_named_is_the_one_that_runs_and_it_has_headers():
    major, minor = toolkits.choose().version
    program = f"""
        #include <cuda_fp16.h>
        static_assert(__CUDACC_VER_MAJOR__ == {major} && __CUDACC_VER_MINOR__ == {minor}, "NVRTC");
    """
    compile_cuda(program, target="sm_80", headers={}, flags=(), fast_math=False)


def test_headers_are_found_under_a_user_name_that_is_not_ascii(tmp_path, monkeypatch):
    folders = [tmp_path / "José 日本" / package / "include" for package in ("one", "two")]
    for folder in folders:
        folder.mkdir(parents=True)
        (folder / f"{folder.parent.name}.h").write_text(f"constexpr int {folder.parent.name} = 1;")
    toolkit = toolkits.choose()._replace(includes=tuple(folders))
    monkeypatch.setattr(toolkits, "choose", lambda _: toolkit)
    program = "#include <one.h>\n#include <two.h>\nstatic_assert(one + two == 2);"
    compile_cuda(program, target="sm_80", headers={}, flags=(), fast_math=False)


@pytest.mark.cuda_integration
def test_ptx_that_the_driver_rejects_says_how_to_rebuild():
    ptx = b".version 99.0\n.target sm_75\n.address_size 64\n.visible .entry s2d_run() { ret; }\n"
    dr.eval(dr.arange(dr.cuda.Float, 2))
    with pytest.raises(LaunchError, match=r"Update the driver, or rebuild .* --target sm_\d+"):
        select.device_getter("cuda")().load(ptx, "k")


@pytest.mark.parametrize(
    ("system", "llvm", "driver"),
    [
        ("linux", "apt-get", "ubuntu-drivers"),
        ("win32", "winget", "nvidia.com"),
        ("darwin", "brew", "none"),
    ],
)
def test_fixes_are_for_this_system(monkeypatch, system, llvm, driver):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        fixes = remedies.install_llvm(), remedies.install_driver()
    assert llvm in fixes[0] and driver in fixes[1]


def test_an_old_llvm_or_driver_is_an_error_with_its_fix(cpu, monkeypatch):
    monkeypatch.setattr(dr.detail, "llvm_version", lambda: (15, 0, 6))
    monkeypatch.setattr(select, "_cpu", select._cpu.__wrapped__)
    with pytest.raises(LaunchError, match="found LLVM 15.*Install LLVM 19"):
        loadSource("float f(float x) { return max(x, 1); }").f(cpu.Float(1))
    assert capabilities("llvm") == set()
    monkeypatch.setattr(dr, "has_backend", lambda _: False)
    monkeypatch.setattr(select, "driver_version", lambda: (12, 0))
    with pytest.raises(LaunchError, match="only CUDA 12.0.*535 or later"):
        select.device_getter("cuda")


def test_arrays_of_another_back_end_are_refused(cpu, monkeypatch):
    """Only a Mac has Metal's, so LLVM's stand in for a back end that we lack."""
    module = loadSource(
        "float f(float x) { return x; }"
        "[CUDAKernel] void k(TensorView<float> x, TensorView<float> y) { y[0] = x[0]; }"
    )
    monkeypatch.delitem(dtypes._BACKENDS, dr.JitBackend.LLVM)
    for call in (module.f, lambda x: module.k(x=x).autoLaunch()):
        with pytest.raises(UnsupportedCapability, match="LLVM back end.*not drjit.auto"):
            call(cpu.Float(1))


@pytest.mark.posix("bash")
@pytest.mark.parametrize(
    ("gpu", "extra"),
    [("535.104.05, 7.5", "cuda12"), ("580.65.06, 8.9", "cuda"), ("580.65.06, 6.1", "cuda12")],
)
def test_the_scripts_choose_the_extra_by_the_driver(gpu, extra):
    script = '. "$0"; report=$1; nvidia-smi() { echo "$report"; }; cuda_extra'
    setup = Path(__file__).parents[2] / "scripts" / "setup.sh"
    assert subprocess.check_output(["bash", "-c", script, setup, gpu], text=True) == f"{extra}\n"
