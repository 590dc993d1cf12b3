"""`%%slang`, docstrings and completion, in a real IPython."""

import ast
import inspect
import pickle
import pydoc

import drjit as dr
import pytest
from IPython.core.completer import provisionalcompleter
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import slang2drjit
from slang2drjit.cli.main import main

SOURCE = r'''
/// About the file, and not about what follows.

float bare(float x) { return x; }

/// Scales each element.
///   An indented line, with """quotes""", a \ and é.
[CUDAKernel]
[Differentiable]
void scale(DiffTensorView input, float factor, DiffTensorView output)
{
    /// Inside a body.
    output[cudaThreadIdx().x] = input[cudaThreadIdx().x] * factor;
}
//////// A banner.
// A plain comment.
float plain(float x) { return x; }

/// Of a scalar.
float shade(float cosine, float strength = 2) { return cosine * strength; }
/// Of a vector.
vector<float, 2>
shade(float2 cosine, float strength = 2) { return cosine * strength; }

/// Of any type.
T twice<T : IFloat>(T x) { return x + x; }

/// One lobe.
struct Lobe
{
    /// How bright.
    float gain;
    float width;  ///< In radians.
    /// Its height.
    float peak(float offset) { return gain + offset; }
}
/// Holds one.
struct Box<T : IFloat> { T item; /** no */
    /// Gives it back.
    T get() { return item; }
}
/// How an edge looks.
enum Edge { Soft, ///< Blurred.
    /// Sharp.
    Hard }
namespace noise {
    /// Octaves to sum.
    static const int OCTAVES = 3;
}
/// Allocates the result.
[DrJitEntryPoint]
DiffTensorView scaled(DiffTensorView values)
{
    var result = DrJitTensor<float>.zerosLike(values);
    __dispatch_kernel(scale)(values, 2, result);
    return result;
}
'''


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    settings = Config({"HistoryManager": {"enabled": False}})
    shell = InteractiveShell.instance(
        config=settings, ipython_dir=str(tmp_path_factory.mktemp("ipython"))
    )
    shell.run_cell("%load_ext slang2drjit").raise_error()
    shell.run_cell(f"%%slang model\n{SOURCE}").raise_error()
    yield shell
    shell.cleanup()
    InteractiveShell.clear_instance()


def test_a_cell_is_a_module_with_gradients(shell, ad):
    model, x = pickle.loads(pickle.dumps(shell.user_ns["model"])), ad.Float(1, 2, 3)
    dr.enable_grad(x)
    y = model.shade(model.scale(input=x, factor=5).launchRaw((3, 1, 1), (1, 1, 1)))
    dr.backward(dr.sum(y))
    assert (list(y), list(x.grad)) == ([10, 20, 30], [10] * 3)


def test_a_cell_takes_options_and_replaces_its_module(shell):
    for size in (3, 4):
        shell.user_ns["size"] = size
        cell = '%%slang sized defines={"N": size}, boundsCheck="off"\nstatic const int M = 2 * N;'
        shell.run_cell(cell).raise_error()
        assert 2 * size == shell.user_ns["sized"].M


def test_an_error_is_at_the_line_of_the_cell_with_no_traceback(shell, capsys):
    result = shell.run_cell("%%slang broken\n\nfloat f(float x)\n{ return y; }")
    shown = capsys.readouterr().out
    assert isinstance(result.error_in_exec, slang2drjit.CompileError)
    assert "broken (cell).slang:4:" in shown and "4 | { return y; }" in shown
    assert ".py" not in shown and "broken" not in shell.user_ns


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "needs a variable's name"),
        ("a.slang", "'a.slang' is not one"),
        ("class", "'class' is not one"),
        ("m --fast", "must be Python keywords"),
        ("m defines=nothing", "'nothing' is not defined"),
        ("m name='other'", "'name' is not an option"),
        ("m define={}", "Did you mean 'defines'"),
    ],
)
def test_a_bad_first_line(shell, line, message):
    error = shell.run_cell(f"%%slang {line}\nfloat f() {{ return 1; }}").error_in_exec
    assert isinstance(error, slang2drjit.ArgumentError) and message in str(error)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("model.sca", "scaled"),
        ("model.scale(fac", "factor="),
        ("model.scale(input=1, outp", "output="),
        ("model.scaled(val", "values="),
        ("model.shade(1, stren", "strength="),
        ("model.Lobe(wid", "width="),
        ("lobe.peak(offs", "offset="),
    ],
)
def test_names_and_keywords_complete(shell, typed, offered):
    shell.run_cell("lobe = model.Lobe(1, 2)")
    with provisionalcompleter():
        found = [c.text for c in shell.Completer.completions(typed, len(typed))]
    assert offered in found


def test_comments_become_docstrings(shell):
    model = shell.user_ns["model"]
    assert model.scale.__doc__.startswith(
        'Scales each element.\n  An indented line, with """quotes""", a \\ and é.\n\nvoid scale('
    )
    assert model.bare.__doc__.startswith("float bare(")
    assert model.plain.__doc__.startswith("float plain(")
    paragraphs = [text.partition("(")[0] for text in model.shade.__doc__.split("\n\n")]
    assert paragraphs == ["Of a scalar.", "float shade", "Of a vector.", "float2 shade"]
    assert model.twice.__doc__ == "Of any type."
    assert model["twice<float>"].__doc__.startswith("Of any type.\n")
    assert model.Lobe.__doc__ == "One lobe.\n\ngain: How bright.\nwidth: In radians."
    assert model["Box<float>"].__doc__ == "Holds one."
    assert model["Box<float>"](1).get.__doc__.startswith("Gives it back.\n")
    assert model.Edge.__doc__ == "How an edge looks.\n\nSoft: Blurred.\nHard: Sharp."
    assert model.scaled.__doc__.startswith("Allocates the result.\n")
    assert "Its height." in pydoc.render_doc(model.Lobe(1, 2).peak)
    assert "Of a scalar." in shell.object_inspect("model.shade")["docstring"]
    assert list(inspect.signature(model.Lobe(1, 2).peak).parameters) == ["offset"]


def test_comments_reach_stubs_and_bundles(tmp_path):
    path = tmp_path / "model.slang"
    path.write_text(SOURCE.replace("\n", "\r\n"), encoding="utf-16", newline="")
    assert main(["stubs", str(path)]) == 0
    stub = ast.parse((tmp_path / "model_slang.pyi").read_bytes())
    texts = [
        n.value.value for n in ast.walk(stub) if isinstance(getattr(n, "value", 0), ast.Constant)
    ]
    first_lines = {text.split("\n")[0] for text in texts if isinstance(text, str)}
    assert {
        "Of a scalar.",
        "Of a vector.",
        "Of any type.",
        "One lobe.",
        "In radians.",
    } < first_lines
    assert {"Its height.", "Sharp.", "Octaves to sum.", "Allocates the result."} < first_lines
    assert any('with """quotes""", a \\ and é.' in str(text) for text in texts)

    path.write_text("/// Kept.\nfloat f(float x) { return x; }")
    assert main(["bundle", str(path), "--target=cpu"]) == 0
    assert slang2drjit.loadBundle(tmp_path / "model.s2d").f.__doc__.startswith("Kept.\n")
