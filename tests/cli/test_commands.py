import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import THREAD

from slang2drjit.cli.main import main

MODEL = str(Path(__file__).parent.parent / "store" / "model.slang")
SCALE = f"""
struct Settings {{ float gain; TensorView<float> bias; }}
[CUDAKernel] void scale(TensorView<float> x, Settings settings, TensorView<float> y)
{{ {THREAD} if (i < y.size(0)) y[i] = x[i] * settings.gain + settings.bias[0]; }}
"""


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder. Returns what it printed, or else its error."""
    monkeypatch.chdir(tmp_path)

    def command(*words, status=0):
        assert main(words) == status, capsys.readouterr().err
        return capsys.readouterr()[status]

    return command


def doctor(*flags, **environment):
    command = [sys.executable, "-m", "slang2drjit", "doctor", *flags]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert "Traceback" not in done.stdout + done.stderr
    return done.returncode, done.stdout


def test_doctor_runs_a_kernel(backend):
    status, report = doctor("--backend", backend, SLANG2DRJIT_STRICT_AOT="1")
    assert status == 0, report
    assert "ran a kernel and a function" in report and report.endswith("No faults.\n")


def test_doctor_survives_a_drjit_that_ends_the_process(tmp_path):
    (tmp_path / "drjit.py").write_text("import os; os.write(2, b'bad build'); os._exit(9)")
    status, report = doctor(
        "--backend=llvm", PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path])
    )
    assert status == 1
    assert re.search(r"Dr.Jit +failed +The check crashed.*\n +bad build\n +Fix: pip", report)
    assert re.search(r"LLVM +skipped +needs Dr.Jit", report)


def test_doctor_gives_a_fix_for_each_fault(tmp_path):
    (tmp_path / "file").touch()
    status, report = doctor(
        "--backend=llvm",
        SLANGC_PATH=str(tmp_path),
        SLANG2DRJIT_CACHE_DIR=str(tmp_path / "file" / "cache"),
    )
    assert status == 1 and report.count("Fix: ") >= 2
    assert re.search(r"Slang +failed +SLANGC_PATH is", report) and "Faults: Cache, Slang" in report


def test_inspect_shows_signatures_and_code(run):
    summary = run("inspect", MODEL)
    for line in (
        r"void keep\(DiffTensorView<float> input, .*model.slang:\d+; differentiable; returns kept, count",
        r"\(DiffTensorView, TensorView<uint>\) positives\(",
        r"float noise::wave\(float x, float k\)",
        r"struct Lobe \{ float gain; float3 tint; \}",
        r"enum Edge \{ Soft = 0, Hard = 1 \}",
        r"float GAIN = 2.5",
    ):
        assert re.search(line, summary)
    assert "__global__" in run("inspect", MODEL, "--code", "keep", "--mode", "backward")
    assert ".sin(" in run("inspect", MODEL, "--code", "noise::wave")
    assert "def run(" in run("inspect", MODEL, "--code", "twice<float>")
    assert "Did you mean 'keep'" in run("inspect", MODEL, "--code", "kep", status=1)


def test_inspect_and_stubs_read_a_bundle(run):
    Path("my model.slang").write_text("float f(float x) { return x; }")
    assert "Wrote my model.s2d" in run("bundle", "my model.slang", "--target", "sm_86")
    assert "targets: sm_86, compute_86" in run("inspect", "my model.s2d")
    run("stubs", "my model.s2d")
    assert "def f(x" in Path("my_model_slang.pyi").read_text()
    assert "needs source" in run("bundle", "my model.s2d", status=1)


def test_mypy_accepts_stubs_and_finds_mistakes_with_them(run):
    awkward = """
        float lambda(float x) { return x; }
        float str(float from, float self, out int tuple) { tuple = 1; return from; }
        float overload(float x) { return x; }
        float overload(float2 x) { return x.x; }
        struct Mixed { Lobe lobe; float pass; static Mixed make() { return {}; } }
        struct Empty {}
        struct Module { float first = 1; float second; Module again() { return this; } }
        enum Keys { name, value };
        [CUDAKernel] void twin(TensorView<float> from, TensorView<float> y) { y[0] = from[0]; }
        [CUDAKernel] void twin(TensorView<int> y) { y[0] = 1; }
        [CUDAKernel] void idle() {}
        """
    Path("model.slang").write_text(Path(MODEL).read_text() + awkward)
    run("stubs", "model.slang")
    lines = [
        "from model_slang import Module",
        "def use(m: Module, x: object) -> float:",
        "    m.keep(input=x, weight=x, gain=1).launchRaw((1, 1, 1), (1, 1, 1))",
        "    m.keep.bwd(input=x, weight=x, gain=1, kept=x).autoLaunch()",
        "    m.positives(input=x, weight=x, gain=1).autoLaunch(3)",
        "    m.Lobe(1, tint=x).eval(m.noise.wave(x)), m.Mixed.make().lobe.gain, m['twice<int>']",
        "    m.soften(m.Edge.Soft, x), m.overload(x), m.twin(y=x), m.str(x, self=x)[1]",
        "    m.noise['twice<int>']",
        "    m.Lobe(1, x)['gain']  # wrong",
        "    m.keep(input=x, gain=1)  # wrong",
        "    m.keep(input=x, weight=x, gain=1).launchRaw(1, (1, 1, 1))  # wrong",
        "    m.Module(x, x).again().second, m.Keys.name, m.Mixed.make().lobe",
        "    m.Module(second=x)",
        "    m.Lobe(tint=x)  # wrong",
        "    m.noise.waves(x)  # wrong",
        "    m.Lobe(1, x).eval()  # wrong",
        "    return m.GAIN",
    ]
    Path("use.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--strict", "use.py", "model_slang.pyi"]
    report = subprocess.run(command, capture_output=True, text=True).stdout
    wrong = [f"use.py:{n}" for n, line in enumerate(lines, 1) if line.endswith("# wrong")]
    assert re.findall(r"^(\S+): error", report, re.M) == wrong, report


def test_tune_reports_on_arguments_from_the_command_line(run, backend):
    Path("scale.slang").write_text(SCALE)
    np.save("x.npy", np.ones(4096, np.float32))
    settings = 'settings={"gain": 2, "bias": 1}'
    words = "tune", "scale.slang", "scale", "--backend", backend, settings
    assert re.search(
        r"chosen: +block \(\d+, 1, 1\)", run(*words, "x=x.npy", "--total-size", "4096")
    )
    np.save("x.npy", np.ones(4))
    assert "holds float64" in run(*words, "x=x.npy", status=1)
    assert "'big' is not a shape" in run(*words, "x=big", status=1)
    assert "no parameter 'z'" in run(*words, "z=1", status=1)


def test_tune_can_time_the_backward_pass(run, backend):
    Path("a.slang").write_text(
        "[CUDAKernel] [Differentiable] void fill(DiffTensorView w, DiffTensorView y)"
        f"{{ {THREAD} if (i < y.size(0)) y[i] = w[0]; }}"
    )
    words = "tune", "a.slang", "fill", "w=1", "--output-shape=fill:y=999", "--total-size=999"
    for flags, tries_other_sums in (([], False), (["--backward"], True)):
        assert ("copies 0" in run(*words, f"--backend={backend}", *flags)) == tries_other_sums


def test_cache_clears_only_its_own_files(run, tmp_path, monkeypatch):
    monkeypatch.setenv("SLANG2DRJIT_CACHE_DIR", str(tmp_path))
    Path("a.slang").write_text("float f(float x) { return x; }")
    run("inspect", "a.slang")
    assert f"{tmp_path}\nentries  1\n" in run("cache", "info")
    assert "Removed 1 entries" in run("cache", "clear")
    assert os.listdir() == ["a.slang"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("inspect absent.slang", "does not exist"),
        ("inspect bad.slang", "bad.slang:1"),
        ("inspect old.s2d", "not a bundle"),
        ("bundle a.slang --target gpu", "'gpu' is not cpu"),
        ("bundle a.slang --target sm_11 -o old.s2d", "cannot build for sm_11"),
        ("bundle a.slang --target sm_80 --instantiate nothing<int> -o old.s2d", "a.slang: no func"),
        ("bundle a.slang -o a.slang", "would be overwritten"),
        ("bundle a.slang -o absent/a.s2d", "does not exist"),
        ("bundle a.slang --output-args scale=z", "no view 'z'"),
        ("bundle a.slang --output-shape scale=3", "KERNEL:VIEW=2x3"),
        ("stubs a.slang -o .", "not a file"),
        ("tune a.slang scal", "Did you mean 'scale'"),
    ],
)
def test_a_failure_is_one_message_and_changes_no_file(run, words, message):
    files = {"a.slang": SCALE, "bad.slang": "float f() { return y; }", "old.s2d": "kept"}
    for name, text in files.items():
        Path(name).write_text(text)
    error = run(*words.split(), status=1)
    assert error.startswith("slang2drjit: error: ") and message in error
    assert {path.name: path.read_text() for path in Path().iterdir()} == files


def test_a_drjit_of_another_series_is_refused_with_its_fix():
    program = (
        "import sys, drjit; drjit.__version__ = '1.6.0';"
        f"from slang2drjit.cli.main import main; sys.exit(main(['inspect', {MODEL!r}]))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 1
    assert re.fullmatch(r"slang2drjit: error: .*Dr.Jit \(1.6.0\).*pip install.*\n", done.stderr)


def test_a_kernel_that_builds_for_no_target_stops_a_bundle(run):
    Path("a.slang").write_text(
        'float f(float x) { __intrinsic_asm "nosuch($0)"; }'
        "[CUDAKernel] void k(TensorView<float> y) { y[0] = f(1); }"
    )
    Path("a.s2d").write_text("kept")
    error = run("bundle", "a.slang", "--target=cpu,sm_80", status=1)
    assert "k() could be built for no target" in error and "nosuch" in error
    assert Path("a.s2d").read_text() == "kept"


def test_inspect_names_what_a_bundle_lacks_and_takes_no_options_for_it(run):
    Path("a.slang").write_text(
        r"""uint now() { __intrinsic_asm "[] { uint t; asm(\"mov.u32 %0, %%clock;\" : \"=r\"(t)); return t; }()"; }
        [CUDAKernel] void tick(TensorView<uint> y) { y[0] = now(); }"""
    )
    run("bundle", "a.slang", "--target=cpu")
    assert re.search(r"left out: tick primal for cpu: .*inline PTX", run("inspect", "a.s2d"))
    assert "Remove --bounds-check" in run("inspect", "a.s2d", "--bounds-check=raise", status=1)


def test_inspect_with_generics_and_prototypes(run):
    assert "def run(" in run("inspect", MODEL, "--code", "Box<float>.doubled")
    assert "is generic" in run("inspect", MODEL, "--code", "twice", status=1)
    assert "is a struct" in run("inspect", MODEL, "--code", "Box<float>", status=1)
    Path("a.slang").write_text("float f(float x);\nfloat f(float x) { return x; }")
    assert run("inspect", "a.slang").count("float f(") == 1


def test_tune_takes_any_overload_and_a_name_as_inspect_prints_it(run, cpu):
    kernels = (
        f"[CUDAKernel] void copy(TensorView<{t}> x, TensorView<{t}> y) {{ y[0] = x[0]; }}"
        for t in ("float", "int")
    )
    Path("a.slang").write_text(f"namespace n {{ {' '.join(kernels)} }}")
    np.save("x.npy", np.ones(64, np.int32))
    flags = "--backend=llvm", "--output-shape=n::copy:y=64"
    assert "chosen" in run("tune", "a.slang", "n::copy", "x=x.npy", *flags)


@pytest.mark.parametrize("name", ["SLANG2DRJIT_COMPILE_TIMEOUT", "SLANG2DRJIT_CACHE_LIMIT_MB"])
def test_doctor_blames_a_bad_variable_and_nothing_else(run, monkeypatch, name):
    monkeypatch.setenv(name, "5 units")
    assert run("doctor", status=1).startswith(f"slang2drjit: error: {name} must be a number")
