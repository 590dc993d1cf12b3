"""Source files as people save and name them, and the limits on their size."""

import codecs
import os
import re

import drjit as dr
import pytest
from support import ONE_THREAD, tracked

from slang2drjit import BoundsError, CompileError, UnsupportedCapability, loadModule, loadSource
from slang2drjit.frontend import sources
from slang2drjit.model import abi, limits

TEXT = "// café – “quoted”\n#define N \\\n 2\nfloat f() { return N; }\n"
SAVED = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-le"),
    "utf-16-be with no mark": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "no final newline": lambda text: text.rstrip().encode(),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
}
FOLDERS = ["-o my café 光 v1.2"]
if os.name == "posix":
    FOLDERS += ['it\'s "q" \\n ??/ $(x) %s */', os.fsdecode(b"latin \xe9")]
else:  # which allows fewer characters
    FOLDERS += ["n it's $(x) %s & more"]


@pytest.mark.fast
@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_text(tmp_path, form):
    (tmp_path / "a.slang").write_bytes(SAVED[form](TEXT))
    assert sources.read(str(tmp_path / "a.slang")) == TEXT


@pytest.mark.parametrize("form", SAVED)
def test_an_accented_include_in_every_encoding(tmp_path, form):
    (tmp_path / "déjà-ü.h").write_text("static const int N = 7;")
    (tmp_path / "main.slang").write_bytes(SAVED[form]('#include "déjà-ü.h"\n'))
    assert loadModule(tmp_path / "main.slang").N == 7


@pytest.mark.fast
@pytest.mark.parametrize(
    ("comment", "read"),
    [(b"\x82\xa0\x81@", "‚ \ufffd@"), (b"\xb0\xb1\xb2\xd7\xf7\xa7", "°±²×÷§")],
)
def test_odd_bytes_in_a_comment_are_read_as_windows_1252(tmp_path, comment, read):
    (tmp_path / "a.slang").write_bytes(b"// " + comment + b"\nint a;")
    assert sources.read(str(tmp_path / "a.slang")) == f"// {read}\nint a;\n"


def project(folder, name, part="return x * x;"):
    """A main, an imported and an included file, each saved in its own way."""
    folder.mkdir(parents=True, exist_ok=True)
    main = folder / f"{name}.slang"
    main.write_bytes(SAVED["utf-16"]('// é\nimport part;\n#include "the kernel é.h"\n'))
    (folder / "part.slang").write_bytes(
        SAVED["windows-1252"](f"// é\r\n[Differentiable]\r\nfloat square(float x) {{ {part} }}")
    )
    (folder / "the kernel é.h").write_bytes(
        SAVED["bom"]("""// é
        [CUDAKernel] [Differentiable] void k(DiffTensorView x, int i, DiffTensorView y) {

            float local[2] = { 1, 2 }; y[0] = square(x[0]) * local[i];
        }""")
    )
    return main


@pytest.mark.parametrize("name", FOLDERS, ids=range(len(FOLDERS)))
def test_any_path_works_all_the_way(tmp_path, monkeypatch, cpu, name):
    monkeypatch.chdir(tmp_path)
    path = project(tmp_path / name, name.replace("/", ""))
    module = loadModule(path.relative_to(tmp_path), boundsCheck="raise")
    x = tracked(cpu.Float(3))
    y = module.k(x=x, i=1).launchRaw(**ONE_THREAD)
    dr.backward(y)
    assert (y[0], dr.grad(x)[0], module.square(x)[0]) == (18, 12, 9)
    with pytest.raises(BoundsError) as caught:
        module.k(x=x, i=2).launchRaw(**ONE_THREAD)
    assert "the kernel é.h:2" in str(caught.value)
    assert f"{path.parent / 'the kernel é.h'}:4" in str(caught.value)

    store = module.k._made_from[0]
    index = [function.name for function in store.signature.functions].index("k")
    variant = abi.Variant(index, "primal", False, "warn", False, False, False, False, None, None)
    assert store.fetch("cubin", variant, "sm_90").startswith(b"\x7fELF")

    project(path.parent, path.stem, part="return nope;")
    with pytest.raises(CompileError, match=re.escape(f"{path.parent / 'part.slang'}:3:")):
        loadModule(path)


def test_an_error_in_a_wrapper_is_reported_in_the_included_file(tmp_path, cpu):
    (tmp_path / "main.slang").write_text('#include "k.h"')
    (tmp_path / "k.h").write_text(
        "\n\n[CUDAKernel] void k(TensorView<float> y) {}\nvoid k(TensorView<float> y, int i = 0);"
    )
    with pytest.raises(CompileError, match=r"k\.h:[34]"):
        loadModule(tmp_path / "main.slang").k(y=cpu.Float(1)).launchRaw(**ONE_THREAD)


def test_an_include_may_be_written_with_backslashes(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/part.h").write_text("static const int N = 3;")
    assert loadSource('#include "sub\\part.h"', str(tmp_path / "main")).N == 3


def test_text_is_treated_as_a_file_is():
    assert loadSource("\ufeffstatic const int\xa0N = 3; // \ud800\r\n").N == 3
    with pytest.raises(CompileError, match="not a text file"):
        loadSource("int a;\0int b;")


def test_a_binary_or_huge_file_is_refused(tmp_path):
    (tmp_path / "a.slang").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\r")
    with pytest.raises(CompileError, match="not a text file"):
        loadModule(tmp_path / "a.slang")
    os.truncate(tmp_path / "a.slang", limits.MAX_SOURCE_BYTES + 1)
    with pytest.raises(CompileError, match="at most 16 MiB"):
        loadModule(tmp_path / "a.slang")
    with pytest.raises(CompileError, match="at most 16 MiB"):
        loadSource(" " * (limits.MAX_SOURCE_BYTES + 1))


def chain(count, link, last=""):
    return {
        f"f{i}.slang": link.format(f"f{i + 1}") if i < count else last for i in range(count + 1)
    }


def lines(first, count, following):
    return {"f0.slang": "\n".join([first, *(following.format(i + 1, i) for i in range(count))])}


TOO_MUCH = {
    "brackets": (
        {"f0.slang": "import f1;", "f1.slang": "\nvoid f()" + "{" * 5000 + "}" * 5000},
        r"f1\.slang:2: error: Brackets may nest at most 256",
    ),
    "includes": (chain(300, '#include "{}.slang"'), "imports may nest at most 256"),
    "imports": (chain(300, "import {};"), "imports may nest at most 256"),
    "doubled includes": (chain(40, '#include "{0}.slang"\n' * 2), "at most 1,000,000 files"),
    "files": (
        chain(2000, "") | {"f0.slang": "".join(f"import f{i + 1};" for i in range(2000))},
        "at most 2000 files",
    ),
    "macros": (lines("#define A0 1", 300, "#define A{} A{}"), "Macros may nest at most 256"),
    "doubled macros": (
        lines("#define A0 1", 40, "#define A{0} A{1} + A{1}"),
        r"f0\.slang:19: error: Macros may expand to at most 1,000,000 tokens",
    ),
    "types": (lines("struct S0 {}", 100, "struct S{} {{ S{} a; }}"), "nest at most 64"),
    "doubled types": (
        lines("struct S0 {}", 17, "struct S{0} {{ S{1} a; S{1} b; }}"),
        "100,000 fields",
    ),
}
ENOUGH = {
    "brackets": {"f0.slang": "int f() { return " + "(" * 255 + "1" + ")" * 255 + "; }"},
    "brackets that do not count": {
        "f0.slang": f'// {"(" * 300}\n/* {"[" * 300} */ int f() {{ printf("{"{" * 300}"); return 1; }}'
        + "".join(f"\n#if 1\nvoid g{i}() {{\n#else\nvoid h() {{\n#endif\n}}" for i in range(300))
    },
    "includes": chain(255, '#include "{}.slang"', "void f() {}"),
    "guarded includes": chain(
        40, "#pragma once\n" + '#include "{0}.slang"\n' * 2, "#pragma once\nvoid f() {}"
    ),
    "a long sum": {"f0.slang": "int f(int x) { return " + "x + " * 3000 + "1; }"},
}


def load_files(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)
    return loadModule(folder / "f0.slang")


@pytest.mark.parametrize("case", TOO_MUCH)
def test_past_a_limit_comes_a_refusal(tmp_path, monkeypatch, case):
    monkeypatch.setenv("SLANG2DRJIT_COMPILE_TIMEOUT", "30")
    files, message = TOO_MUCH[case]
    with pytest.raises(CompileError, match=message):
        load_files(tmp_path, files)


@pytest.mark.parametrize("case", ENOUGH)
def test_up_to_a_limit_all_loads(tmp_path, case):
    assert "f" in dir(load_files(tmp_path, ENOUGH[case]))


def test_too_many_bytes_of_parameters_are_refused(cpu):
    module = loadSource("[CUDAKernel] void k(float a[100000000], TensorView<float> y) {}")
    with pytest.raises(UnsupportedCapability, match="32764 bytes"):
        module.k(a=[], y=cpu.Float(1))
