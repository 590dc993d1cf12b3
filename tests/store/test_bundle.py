import gzip
import hashlib
import os
import re
import shutil
import struct
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import drjit as dr
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from store.freeze_bundle import FLAGS
from support import THREAD, assert_close, check

import slang2drjit
from slang2drjit import BundleError, CompileError
from slang2drjit.build.store import bundle, bundle_file
from slang2drjit.cli.main import main
from slang2drjit.frontend.slang import client
from slang2drjit.model import abi
from slang2drjit.targets.cpu import host
from slang2drjit.targets.cuda import nvrtc

HERE = Path(__file__).parent
SQUARE = f"""
[CUDAKernel] void square(TensorView<float> x, TensorView<float> y)
{{ {THREAD} if (i < y.size(0)) y[i] = x[i] * x[i]; }}
"""
PRIMAL = abi.Variant(0, "primal", False, "warn", False, False, True, False, None, None)


def build(folder, source, *flags):
    (folder / "model.slang").write_text(source)
    assert main(["bundle", str(folder / "model.slang"), *flags]) == 0
    return folder / "model.s2d"


def open_store(path):
    return bundle.BundleStore(path.read_bytes(), path.name)


def run_strictly(path, backend):
    environment = {
        **os.environ,
        "SLANG2DRJIT_STRICT_AOT": "1",
        "SLANG2DRJIT_CACHE_DIR": str(path.parent / "unused"),
        "PYTHONPATH": os.pathsep.join([str(HERE.parent), *sys.path]),
    }
    command = [sys.executable, HERE / "use_model.py", path, backend]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, cwd=path.parent)
    assert (done.returncode, done.stdout) == (0, "all is well\n"), done.stderr


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return build(tmp_path_factory.mktemp("small"), SQUARE, "--target=cpu,sm_80,sm_90")


def build_model(folder, target):
    return build(folder, (HERE / "model.slang").read_text(), f"--target={target}", *FLAGS)


def test_a_bundle_runs_with_gradients_and_no_compiler(backend, tmp_path):
    target = "cpu" if backend == "llvm" else f"sm_{dr.detail.cuda_compute_capability()}"
    run_strictly(build_model(tmp_path, target), backend)


@pytest.mark.cuda_integration
def test_a_bundle_of_ptx_alone_runs_on_a_newer_gpu(tmp_path):
    run_strictly(build_model(tmp_path, "compute_75"), "cuda")


def test_a_bundle_of_format_1_still_opens(backend, tmp_path):
    """It was built on x86-64 Linux with no GPU. If this fails, mend the code, never the file."""
    if backend == "cuda" and dr.detail.cuda_compute_capability() < 90:
        pytest.skip("the stored bundle is for sm_90 and later")
    if backend == "llvm" and bundle.this_machine() != "linux-x86_64":
        pytest.skip("the stored bundle's CPU code is for Linux on x86-64")
    (tmp_path / "old.s2d").write_bytes(gzip.decompress((HERE / "format1.s2d.gz").read_bytes()))
    run_strictly(tmp_path / "old.s2d", backend)


def test_a_block_with_too_few_registers_gets_a_bounded_build(ad, backend, tmp_path):
    source = f"""
    [CUDAKernel] void heavy(TensorView<float> x, TensorView<float> y) {{
        {THREAD} float v[96];
        [ForceUnroll] for (int k = 0; k < 96; k++) v[k] = x[i] + k;
        for (int turn = 0; turn < x.size(0) / 512; turn++)
            [ForceUnroll] for (int k = 0; k < 96; k++) v[k] += v[(k + 1) % 96] * 0.5;
        y[i] = v[0];
    }}"""
    gpu = dr.detail.cuda_compute_capability() if backend == "cuda" else 90
    x = np.linspace(0, 1, 1024)
    for target in (f"sm_{gpu}", "compute_75") if backend == "cuda" else ("cpu,sm_90",):
        path = build(tmp_path, source, f"--target={target}", "--bounds-check=off")
        assert open_store(path).fetch("cubin", replace(PRIMAL, block_threads=512), f"sm_{gpu}")
        call = slang2drjit.loadBundle(path).heavy(x=ad.Float(x))
        assert_close(call.launchRaw((1024, 1, 1), (1, 1, 1)), 2.25 * x + 1.5)


def test_ptx_gets_its_bound_as_nvrtc_writes_it(small):
    bound = rb"\.entry s2d_run\([^)]*\)\n\.maxntid 512, 1, 1\n\{"
    source = 'extern "C" __global__ void __launch_bounds__(512) s2d_run(int) {}'
    own = nvrtc.compile_cuda(source, target="compute_90", headers={}, flags=(), fast_math=False)
    assert re.search(bound, own)
    assert re.search(
        bound, open_store(small).fetch("cubin", replace(PRIMAL, block_threads=512), "sm_120")
    )


def test_each_gpu_gets_the_best_code_that_it_can_run(small):
    store = open_store(small)
    code = {gpu: store.fetch("cubin", PRIMAL, f"sm_{gpu}") for gpu in (80, 86, 89, 90, 100, 120)}
    assert code[80] == code[86] == code[89] != code[90]
    assert code[80].startswith(b"\x7fELF") and code[90].startswith(b"\x7fELF")
    assert code[100] == code[120] and b".target sm_90" in code[120]
    with pytest.raises(BundleError, match=r"no target for this GPU.*--target cpu,.*,sm_75"):
        store.fetch("cubin", PRIMAL, "sm_75")


def test_a_missing_cpu_target_says_what_to_do(cpu, small, tmp_path, monkeypatch):
    module = slang2drjit.loadBundle(build(tmp_path, SQUARE, "--target=sm_80"))
    with pytest.raises(BundleError, match=r"no target for the CPU.*--target sm_80,compute_80,cpu"):
        module.square(x=cpu.Float(1)).autoLaunch()
    monkeypatch.setattr(bundle, "this_machine", lambda: "linux-riscv64")
    with pytest.raises(BundleError, match="this machine is linux-riscv64"):
        slang2drjit.loadBundle(small).square(x=cpu.Float(1)).autoLaunch()


def test_the_same_input_gives_the_same_bytes_anywhere(cpu, tmp_path):
    files = {
        "app/model.slang": f'import gain; import far;\n#include "../common/shift.h"\n{SQUARE}'
        "float all(float x) { float a[2] = { x, SHIFT }; return gain(a[int(x)]) + far(); }"
        "uint lane() { return cudaThreadIdx().x; }",
        "common/shift.h": "#define SHIFT 4",
        "lib/gain.slang": "float gain(float x) { return x * GAIN; }",
    }
    contents = []
    for number, (project, other) in enumerate([("one", "x"), ("déjà vu/deeper", "y/z")]):
        root, far = tmp_path / project, tmp_path / other / "far.slang"
        for path, text in [*files.items(), (far, "float far() { return 1; }")]:
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(text, newline="\r\n" if number else "\n")
        shutil.copytree(Path(slang2drjit.__file__).parent, root / "site" / "slang2drjit")
        changes = {
            "PYTHONPATH": os.pathsep.join([str(root / "site"), *sys.path]),
            "PYTHONHASHSEED": str(number),
            "SLANG2DRJIT_CACHE_DIR": str(root / "cache"),
        }
        command = [sys.executable, "-m", "slang2drjit", "bundle", root / "app/model.slang"]
        command += ["--target", ["cpu,sm_90", "sm_90,cpu"][number], "-DGAIN=3", "-I", root / "lib"]
        command += [f"--slang-flag=-I{far.parent}"]
        subprocess.run(command, env=os.environ | changes, cwd=[root, "/"][number], check=True)
        contents.append((root / "app/model.s2d").read_bytes())
    assert contents[0] == contents[1]
    for folder in (tmp_path, sys.prefix, "slang2drjit-source"):
        assert os.fsencode(folder) not in contents[0]
    module = slang2drjit.loadBundle(root / "app/model.s2d")
    assert_close(module.all(cpu.Float(0, 1)), [1, 13])
    with pytest.warns(slang2drjit.BoundsWarning, match=r" at app[/\\]model.slang:"):
        module.all(cpu.Float(2, 2))
        slang2drjit.synchronize()


def test_options_travel_and_the_rest_are_given_at_load(cpu, tmp_path):
    source = """[CUDAKernel] void split(TensorView<int> a, TensorView<int> b, int at)
        { a[at] = 1; b[0] = VALUE; }"""
    rules = "--output-args=split=b,a", "--output-shape=split:a=3", "--bounds-check=raise"
    path = build(tmp_path, source, "--target=cpu", "-DVALUE=7", "--backend=llvm", *rules)
    module = slang2drjit.loadBundle(path, hostAlloc={"split": {"b": lambda at: at}})
    assert list(map(list, module.split(at=2).autoLaunch(1))) == [[7, 0], [0, 0, 1]]
    with pytest.raises(slang2drjit.BoundsError):
        module.split(at=3).autoLaunch(1)
    with pytest.raises(slang2drjit.ArgumentError, match='backend="cuda"'):
        slang2drjit.loadBundle(path, backend="cuda").split(a=cpu.Int(0), b=cpu.Int(0), at=0)


def test_what_a_target_cannot_run_is_reported_twice(cpu, tmp_path, capsys):
    source = """
    uint clock() { __intrinsic_asm "[] { uint t; asm(\\"mov.u32 %0, %%clock;\\" : \\"=r\\"(t)); return t; }()"; }
    [CUDAKernel] void tick(TensorView<uint> y) { y[0] = clock(); }
    T same<T>(T x) { return x; }
    interface IPart { float get(); }
    struct Part : IPart { float x; float get() { return x; } }
    float read(IPart part) { return part.get(); }
    float cube(float x) { return x * x * x; }"""
    module = slang2drjit.loadBundle(build(tmp_path, source, "--target=cpu"))
    report = capsys.readouterr().err
    assert re.search(r"left out.*tick\(\) primal for cpu\n.*inline PTX", report)
    assert "no --instantiate gives their types: read, same" in report
    with pytest.raises(slang2drjit.UnsupportedCapability, match=r"(?s)inline PTX.*was built"):
        module.tick(y=cpu.UInt(0)).autoLaunch(1)
    for name, call in {
        "same<int>": lambda: module["same<int>"],
        "same(float)": lambda: module.same(cpu.Float(1)),
        "read(Part)": lambda: module.read(module.Part(cpu.Float(1))),
    }.items():
        with pytest.raises(BundleError, match=re.escape(f'--instantiate "{name}"')):
            call()
    check(module.cube, lambda x: x**3, cpu.Float(1, 2))


@given(data=st.data())
def test_any_damage_is_refused(small, data):
    content = small.read_bytes()
    at = data.draw(st.integers(0, 80) | st.integers(0, len(content) - 1))
    with pytest.raises(BundleError, match="truncated"):
        bundle.BundleStore(content[:at], "cut")
    changed = (
        content[:at] + bytes([content[at] ^ data.draw(st.integers(1, 255))]) + content[at + 1 :]
    )
    # A size in the header that has grown looks just like a file that has shrunk.
    with pytest.raises(BundleError, match="altered|truncated" if 12 <= at < 20 else "altered"):
        bundle.BundleStore(changed, "changed")


@pytest.mark.fast
def test_files_that_are_not_for_this_release(tmp_path):
    def sealed(version, manifest):
        size = len(manifest)
        body = bundle_file.MAGIC + struct.pack("<IQQ", version, 60 + size, size) + manifest
        return body + hashlib.sha256(body).digest()

    path = tmp_path / "model.s2d"
    for content, message in [
        (sealed(2, b"?"), "newer format 2.*Upgrade"),
        (sealed(1, b'{"is":"Novelty"}'), "newer release"),
        (sealed(1, b"[" * 100_000), "cannot read"),
        (sealed(1, b"[]"), "not a manifest"),
        (sealed(1, b"[]") + b"\n", "altered"),
        (SQUARE.encode(), "not a bundle.*loadModule"),
    ]:
        path.write_bytes(content)
        with pytest.raises(BundleError, match=message):
            slang2drjit.loadBundle(path)
    os.truncate(path, bundle_file.MAX_BYTES + 1)
    for other, message in [(path, "1024 MiB"), (tmp_path, "not a file"), ("absent", "not exist")]:
        with pytest.raises(BundleError, match=message):
            slang2drjit.loadBundle(other)
    with pytest.raises(slang2drjit.ArgumentError, match="PathLike"):
        slang2drjit.loadBundle(3)


def test_strict_mode_stops_every_compiler(cpu, monkeypatch):
    source = SQUARE + "float unbuilt(float x) { return x; }"
    early = slang2drjit.loadSource(source, "strict")
    monkeypatch.setenv("SLANG2DRJIT_STRICT_AOT", "1")
    common = {"headers": {}, "flags": (), "fast_math": False}
    for use in (
        lambda: slang2drjit.loadSource(source, "strict"),  # although the cache has it
        lambda: early.unbuilt(cpu.Float(1)),
        lambda: early.square(x=cpu.Float(1)).autoLaunch(),
        lambda: client.request("the prelude", "cuda_prelude"),
        lambda: nvrtc.compile_cuda("", target="sm_80", **common),
        lambda: host.compile_library("", cooperative=False, **common),
    ):
        with pytest.raises(CompileError, match="SLANG2DRJIT_STRICT_AOT forbids"):
            use()
    monkeypatch.setenv("SLANG2DRJIT_STRICT_AOT", "0")
    assert early.unbuilt(cpu.Float(1))[0] == 1
