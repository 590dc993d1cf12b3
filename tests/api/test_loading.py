"""`loadModule`: errors, the snapshot, options, and what happens when a tool is missing."""

import os
import pkgutil
import re
import subprocess
import sys
import textwrap

import drjit as dr
import numpy as np
import pytest
from support import ONE_THREAD, assert_close, tracked

import slang2drjit
from slang2drjit import ArgumentError, CompileError, loadModule, loadSource
from slang2drjit.frontend.slang import install
from slang2drjit.model import toolkits
from slang2drjit.targets.cpu import host

KERNEL = (
    "[CUDAKernel] [Differentiable] void {}(DiffTensorView x, DiffTensorView y) {{ y[0] = {}; }}"
)
PLAIN = "[CUDAKernel] void k(TensorView<float> x, TensorView<float> y) { y[0] = x[0] + 1; }"


@pytest.fixture
def save(tmp_path):
    """Writes files, and returns the path of the first."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return tmp_path / next(iter(files))

    return write


def run(kernel, ad, x=3):
    return kernel(x=ad.Float(x)).launchRaw(**ONE_THREAD)[0]


def value_and_gradient(kernel, ad):
    x = tracked(ad.Float(3))
    y = kernel(x=x).launchRaw(**ONE_THREAD)
    dr.backward(y)
    return y[0], dr.grad(x)[0]


def python(program, **environment):
    command = [sys.executable, "-c", textwrap.dedent(program)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("main", "other", "heading"),
    [
        ("import other;", "other.slang", ""),
        ("import folder.other;", "folder/other.slang", ""),
        ('#include "other.h"', "other.h", ""),
        ("module main; __include other;", "other.slang", "implementing main;"),
    ],
)
def test_an_error_is_reported_at_load_in_its_own_file(save, tmp_path, main, other, heading):
    path = save({"main.slang": main, other: f"{heading}\n\nfloat f() {{ return nope; }}"})
    with pytest.raises(CompileError, match=f"^{re.escape(str(tmp_path / other))}:3:"):
        loadModule(path)


def test_an_error_keeps_its_line_and_shows_none_of_our_names():
    source = f"""[DrJitEntryPoint]
        TensorView<float> entry(TensorView<float> x)
        {{ var y = DrJitTensor<float>.emptyLike(x);
           __dispatch_kernel(k)(x, y); return y; }}
        {PLAIN}
        [CUDAKernel] void k(DiffTensorView z) {{ int i = z; }}"""
    with pytest.raises(CompileError, match=r"lines\.slang:6:") as caught:
        loadSource(source, "lines")
    assert "s2d" not in str(caught.value).lower()


def test_a_missing_file_or_import_is_named(save, tmp_path):
    with pytest.raises(CompileError, match=r"absent\.slang does not exist"):
        loadModule(tmp_path / "absent.slang")
    with pytest.raises(CompileError, match="is a folder"):
        loadModule(tmp_path)
    path = save({"main.slang": "\nimport absent;"})
    with pytest.raises(CompileError, match=r"main\.slang:2:.*absent\.slang"):
        loadModule(path)
    save({"absent.slang": "static const int N = 4;"})
    assert loadModule(path).N == 4


def test_each_module_keeps_the_code_that_it_was_loaded_with(save, tmp_path, ad):
    def version(n):
        return {
            "main.slang": 'import part;\n#include "n.h"\n'
            + KERNEL.format("k", f"scale(x[0]) * N * foreign() + {n}"),
            "part.slang": f"""[Differentiable] float scale(float x) {{ return x * {n}; }}
                float foreign() {{
                    __requirePrelude(R"(#include "outer.cuh"\n)");
                    __intrinsic_asm "outer()";
                }}""",
            "n.h": f"#define N {10 * n}",
            "outer.cuh": '#include "inner.cuh"\n__device__ float outer() { return INNER; }',
            "inner.cuh": f"#define INNER {n}",
        }

    old, new = loadModule(save(version(2))), loadModule(save(version(3)))
    for name in version(0):
        (tmp_path / name).unlink()
    assert value_and_gradient(old.k, ad) == (242, 80)
    assert run(new.k, ad) == 813
    assert (old.scale(ad.Float(1))[0], new.scale(ad.Float(1))[0]) == (2, 3)


def test_two_cuda_headers_of_one_name_are_refused(save):
    uses = 'void {}() {{ __requirePrelude("#include \\"c.cuh\\""); }}'
    files = {"main.slang": "import a.a; import b.b;", "a/c.cuh": "// one", "b/c.cuh": "// two"}
    path = save(files | {"a/a.slang": uses.format("a"), "b/b.slang": uses.format("b")})
    with pytest.raises(CompileError, match="rename one"):
        loadModule(path)


def test_kernels_are_found_wherever_they_are_declared(save, ad):
    path = save(
        {
            "main.slang": 'module main; import other; __include part;\n#include "text.h"\n'
            f"namespace a {{ namespace b {{ {KERNEL.format('nested', '2 * x[0]')} }} }}",
            "other.slang": f"module other; __include inner; {KERNEL.format('own', '3 * x[0]')}",
            "inner.slang": f"implementing other; {KERNEL.format('inner', '4 * x[0]')}",
            "part.slang": f"implementing main; {KERNEL.format('part', '5 * x[0]')}",
            "text.h": KERNEL.format("pasted", "6 * x[0]"),
        }
    )
    module = loadModule(path)
    kernels = module.a.b.nested, module.own, module.part, module.pasted
    assert [run(kernel, ad) for kernel in kernels] == [6, 9, 15, 18]
    assert value_and_gradient(module.inner, ad) == (12, 4)


def test_defines_reach_imported_files(save):
    constants = "static const int I = A + B + C + D; static const float F = E + G;"
    path = save({"main.slang": "import other;", "other.slang": constants})
    defines = {"A": 10, "B": True, "C": None, "D": "(4 * 25)", "E": 0.5, "G": np.float32(2)}
    module = loadModule(path, defines=defines)
    assert (module.I, module.F) == (112, 2.5)
    assert loadModule(path, defines=defines | {"B": False}).I == 111


def test_a_define_is_never_a_flag():
    module = loadSource("static const int DB = 5, N = A;", defines={"A": "-DB"})
    assert module.N == -5


def test_relative_folders_are_those_at_the_time_of_loading(save, tmp_path, monkeypatch):
    path = save({"main.slang": "import n;"})
    for number in (1, 2):
        save({f"{number}/lib/n.slang": f"static const float N = {number};"})
    for options in (
        {"includePaths": ["lib"]},
        {"extraSlangFlags": ["-Ilib"]},
        {"extraSlangFlags": ["-I", "lib"]},
    ):
        modules = []
        for number in (1, 2):
            monkeypatch.chdir(tmp_path / str(number))
            modules.append(loadModule(path, **options))
        assert [module.N for module in modules] == [1, 2]


def test_flags_reach_both_compilers(save, tmp_path, monkeypatch, ad):
    foreign = 'float f() { __requirePrelude("#include \\"f.cuh\\"\\n"); __intrinsic_asm "FLAG * HEADER"; }'
    path = save(
        {"main.slang": foreign + KERNEL.format("k", "A + f()"), "h/f.cuh": "#define HEADER 5"}
    )
    monkeypatch.chdir(tmp_path)
    module = loadModule(
        path, extraSlangFlags=["-DA=1"], extraCudaFlags=["-O3", "-DFLAG=4", "-I", "h"]
    )
    (tmp_path / "h/f.cuh").unlink()
    assert run(module.k, ad) == 21


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"include_paths": []}, "Did you mean 'includePaths'"),
        ({"includePaths": "folder"}, "must be a list"),
        ({"includePaths": [3]}, "str or a PathLike"),
        ({"defines": ["A"]}, "must be a dict"),
        ({"defines": {"A B": 1}}, "not a macro name"),
        ({"defines": {"A": "1\nfloat f();"}}, "one line"),
        ({"defines": {"A": "\ud800"}}, "one line"),
        ({"defines": {"A": [1, 2]}}, "string or a number"),
        ({"extraSlangFlags": "-O3"}, "must be a list"),
        ({"extraSlangFlags": ["-help"]}, "cannot be used"),
        ({"extraSlangFlags": ["-target", "spirv"]}, "cannot be used"),
        ({"extraCudaFlags": [3]}, "strings"),
        ({"extraCudaFlags": ["-I"]}, "followed by a folder"),
        ({"backend": "cpu"}, '"cuda", "llvm" or None'),
        ({"boundsCheck": True}, '"warn", "raise" or "off"'),
        ({"cudaFastMath": "no"}, "True or False"),
        ({"outputArgs": {"kk": "y"}}, "Did you mean 'k'"),
    ],
)
def test_a_bad_option_says_what_is_wrong(options, message):
    with pytest.raises(ArgumentError, match=message):
        loadSource(PLAIN, **options)


def test_strict_and_debugging_flags_leave_derivatives_working(cpu):
    flags = ["-g", "-gmaximal", "-O2", "-warnings-as-errors", "all"]
    source = """void two(out float a) { a = 2; }
        [Differentiable] float f(float x) { float a = x; two(a); return a * x; }"""
    x = tracked(cpu.Float(3))
    dr.backward(loadSource(source, extraSlangFlags=flags).f(x))
    assert dr.grad(x)[0] == 2
    with pytest.raises(CompileError, match="comma operator"):
        loadSource("int g(int a) { return a++, a; }", extraSlangFlags=flags)


def test_other_bad_arguments():
    with pytest.raises(ArgumentError, match="use loadSource"):
        loadModule(f"{PLAIN}\n")
    with pytest.raises(ArgumentError, match="str or a PathLike"):
        loadModule(None)
    with pytest.raises(CompileError, match=r"extraSlangFlags.*-nope"):
        loadSource(PLAIN, extraSlangFlags=["-nope"])


def test_slangtorch_keywords_are_accepted():
    for keyword in ("skipSlang", "skipNinjaCheck", "slangGenLineInfo"):
        with pytest.warns(UserWarning, match=f"'{keyword}' has no meaning") as caught:
            assert dir(loadSource(PLAIN, **{keyword: True})) == ["k"]
        assert caught[0].filename == __file__
    assert dir(loadSource(PLAIN, cudaGenLineInfo=True)) == ["k"]


def test_verbose_shows_warnings_and_the_cache(tmp_path, capsys):
    for expected in ("warning", "from the cache"):
        loadSource("int f() { int i = 1.5; return i; }", str(tmp_path / "v"), verbose=True)
        assert expected in capsys.readouterr().err


@pytest.mark.parametrize("name", ["s2d_kernel", "s2d_0", "lambda", "template"])
def test_any_name_will_do_for_a_kernel(name, cpu):
    assert run(getattr(loadSource(KERNEL.format(name, "2 * x[0]")), name), cpu) == 6


def test_names_that_mean_something_in_python_cpp_or_our_code(ad):
    names = ["lambda", "self", "cls", "template", "auto", "s2d", "s2d_0", "args", "threadIdx"]
    fields = " ".join(f"float {name};" for name in names)
    parameters = ", ".join(f"float {name}" for name in names)
    total = " + ".join(f"{name} * s.{name}" for name in names)
    module = loadSource(f"""
        struct S2DArgs : IDifferentiable {{ {fields} }}
        [Differentiable] float s2d_argument(S2DArgs s, {parameters}) {{ return {total}; }}
        float __dict__(float x) {{ return x; }}
        [CUDAKernel] [Differentiable] void k(S2DArgs s, {parameters}, DiffTensorView def)
        {{ def[0] = s2d_argument(s, {", ".join(names)}); }}
        #define p 1
        #define d 2
        #define lambda 3
        """)
    values = {name: tracked(ad.Float(number)) for number, name in enumerate(names)}
    arguments = {"s": module.S2DArgs(**values), **values}
    y = module.k(**arguments, **{"def": dr.zeros(ad.Float, 1)}).launchRaw(**ONE_THREAD)
    for result in (y, module.s2d_argument(**arguments)):
        assert_close(result, [sum(number**2 for number in range(len(names)))])
        dr.backward(result)
    assert [dr.grad(x)[0] for x in values.values()] == [4 * n for n in range(len(names))]


@pytest.fixture
def other_slang(tmp_path, monkeypatch):
    """An install made of a link to the pinned library, which is itself hidden."""
    library = install.find_slang()
    for folder in ("bin", "lib"):
        (tmp_path / folder).mkdir()
    (tmp_path / "lib" / library.name).symlink_to(library)
    (tmp_path / "bin/slangc").touch(mode=0o755)
    monkeypatch.delenv("SLANGC_PATH", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    monkeypatch.setattr(install, "package_folder", lambda _: None)
    return tmp_path


@pytest.mark.posix("links without privilege")
@pytest.mark.parametrize(
    ("variable", "place"),
    [("SLANGC_PATH", "bin/slangc"), ("SLANGC_PATH", "bin"), ("SLANGC_PATH", ""), ("PATH", "bin")],
)
def test_another_slang_is_found(other_slang, monkeypatch, variable, place):
    source = f"static const float N = 7; // {other_slang}"
    with pytest.raises(CompileError, match="pip install slangpy"):
        loadSource(source)
    monkeypatch.setenv(variable, str(other_slang / place))
    assert loadSource(source).N == 7


def test_a_wrong_slangc_path_is_an_error_but_not_for_loaded_modules(tmp_path, monkeypatch, cpu):
    earlier = loadSource(PLAIN, str(tmp_path / "m"))
    monkeypatch.setenv("SLANGC_PATH", str(tmp_path))
    with pytest.raises(CompileError, match=r"SLANGC_PATH is .* not there"):
        loadSource(PLAIN)
    (tmp_path / earlier.k._made_from[0].library.name).write_text("not a library")
    with pytest.raises(CompileError, match="could not run. Unset SLANGC_PATH"):
        loadSource(PLAIN)
    assert run(earlier.k, cpu) == 4


def test_a_missing_cpu_compiler(tmp_path, monkeypatch, cpu):
    module = loadSource(PLAIN, str(tmp_path / "m"))
    with monkeypatch.context() as patch:
        patch.setattr(host, "find_compilers", list)
        with pytest.raises(CompileError, match=r'pip install "slang2drjit\[cpu\]"'):
            run(module.k, cpu)
    assert run(module.k, cpu) == 4


def test_a_missing_nvrtc(monkeypatch):
    from slang2drjit.targets.cuda.nvrtc import compile_cuda

    def build():
        source = 'extern "C" __global__ void k() {}'
        return compile_cuda(source, target="sm_90", headers={}, flags=(), fast_math=False)

    with monkeypatch.context() as patch:
        patch.setattr(toolkits, "installed", list)
        with pytest.raises(CompileError, match=r'pip install "slang2drjit\[cuda(12)?\]"'):
            build()
    assert build().startswith(b"\x7fELF")


def test_a_missing_driver_or_llvm(tmp_path):
    program = f"""
        import numpy as np, slang2drjit
        for backend in ("cuda", "llvm"):
            module = slang2drjit.loadSource({PLAIN!r}, backend=backend)
            try:
                module.k(x=np.ones(1, "f")).autoLaunch()
            except slang2drjit.LaunchError as error:
                print(error)
        """
    absent = str(tmp_path / "absent.so")
    lines = python(program, DRJIT_LIBLLVM_PATH=absent, DRJIT_LIBCUDA_PATH=absent).splitlines()
    assert ["Install a driver" in line for line in lines] == [True, False]
    assert ["Install LLVM" in line for line in lines] == [False, True]


def test_a_warm_start_runs_and_imports_no_compiler(save, backend):
    scale = "[Differentiable] float scale(float x) { return 2 * x; }"
    path = save({"main.slang": "import o;" + KERNEL.format("k", "scale(x[0])"), "o.slang": scale})
    program = f"""
        import sys, drjit as dr, slang2drjit
        from drjit.{backend}.ad import Float
        started = []
        sys.addaudithook(lambda event, _: event == "subprocess.Popen" and started.append(event))
        module, x = slang2drjit.loadModule({str(path)!r}), Float(3)
        dr.enable_grad(x)
        dr.backward(module.scale(module.k(x=x).autoLaunch()))
        heavy = ".targets.cuda", ".targets.drjit", ".frontend.slang.client"
        print(x.grad[0], bool(started), any(part in name for name in sys.modules for part in heavy))
        """
    assert python(program).split() == ["4.0", "True", "True"]
    assert python(program).split() == ["4.0", "False", "False"]


def test_no_submodule_can_hide_a_public_name():
    submodules = {found.name for found in pkgutil.iter_modules(slang2drjit.__path__)}
    assert "api" in submodules and not submodules & set(slang2drjit.__all__)


@pytest.mark.parametrize("element", ["float3", "int"])
def test_a_bad_element_of_a_view_is_placed(element):
    source = f"void f(DiffTensorView<half> a) {{}}\n\nvoid g(DiffTensorView<{element}> b) {{}}"
    with pytest.raises(CompileError, match=r"(?s)^\S*views\.slang:3: error.*half, float or double"):
        loadSource(source, "views")
