"""The parsers of Slang text that we wrote, on good, bad and mutated input.

`python tests/frontend/test_host_code.py COUNT` runs the mutations at length.
"""

import random
import re
import resource
import signal
import sys
from collections import Counter

import pytest

from slang2drjit import CompileError
from slang2drjit.frontend import prepare
from slang2drjit.frontend.nesting import check_nesting
from slang2drjit.frontend.sources import Unit, cuda_headers
from slang2drjit.frontend.tokens import tokenize
from slang2drjit.model import signature as sig

pytestmark = pytest.mark.fast

PATH = "/nowhere/m.slang"
SOURCE = """#define TWICE(x) ((x) + (x)) // [DrJitEntryPoint] in a comment
[CUDAKernel] void k(no_diff DiffTensorView x, TensorView<uint> y) { printf("}"); }
[CUDAKernel] void k(DiffTensorView z) { __requirePrelude(R"x(#include "a.cuh")x"); }
[TorchEntryPoint] TorchTensor<float> old(TorchTensor<float> x) { return x; }
[DrJitEntryPoint]
public (DiffTensorView, TensorView<uint>) entry(DiffTensorView x, int n)
{
    var values = DrJitTensor<float>.emptyLike(x); /* { */
    const int rows = (x.size(0) + WIDTH - 1) / 0x10 % -n >> 1;
    TensorView<uint> count = DrJitTensor<uint2>.zeros(rows, x.dims() << 2u);
    uint3 block = uint3(32, 1, int(n));
    __dispatch_kernel(k, rows, block)(x, values, 1.5f, true);
    __dispatch_kernel(k)(count);
    return (values, count);
}
"""
PIECES = [*re.findall(r"\w+|\W", SOURCE), "\\", "'", "#", "::", "é", "٣", "²", "1e999", "09", "\0"]


def parse(text):
    """What loading does with `text`, if Slang were to keep every entry point."""
    check_nesting(Unit(PATH, text))
    cuda_headers(Unit(PATH), {PATH: text})
    shown = prepare.prepare(text)
    assert shown.count("\n") == text.count("\n")
    place = sig.Location(PATH, 1)
    view = sig.View(sig.Scalar("float"), True)
    parameters = sig.Variable("x", view), sig.Variable("n", sig.Scalar("int"))
    stubs = [
        sig.Function("entry", (), parameters, None, False, place, PATH, suffix=suffix)
        for suffix in re.findall(rf"{prepare.OVERLOAD_MARK}\d+{prepare.ENTRY_MARK}", shown)
    ]
    constants = [
        sig.Constant(name, (), sig.Scalar("int"), 16, place, PATH)
        for name in re.findall(rf"({prepare.ENTRY_MARK}\d+_\d+) = WIDTH;", shown)
    ]
    kernel = sig.Function("k", (), (), None, False, place, PATH, "kernel")
    module = sig.ModuleSignature((kernel, *stubs), (), tuple(constants))
    return prepare.find_entry_points(module, {PATH: text}).entry_points


def with_body(body):
    return f"[DrJitEntryPoint] void entry(DiffTensorView x, int n) {{\n{body}\n}}"


def test_statements_and_their_lines():
    (entry,) = parse(SOURCE)
    assert entry.results == "(DiffTensorView, TensorView<uint>)"
    kinds = ["set"] * 4 + ["dispatch"] * 2 + ["return"]
    assert [(step.kind, step.line) for step in entry.steps] == list(
        zip(kinds, range(8, 15), strict=True)
    )


def test_precedence_is_that_of_c():
    (entry,) = parse(with_body("__dispatch_kernel(k)(1 + 010 * n - WIDTH << 2);"))
    product = ("*", ("number", 8), ("name", "n"))
    difference = ("-", ("+", ("number", 1), product), ("number", 16))
    assert entry.steps[0].values == (("<<", difference, ("number", 2)),)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("if (n) return;", "'if' is not supported"),
        ("int a = x;", "Expected an integer"),
        ("int a = sqrt(n);", "cannot be called here"),
        ("int a = 09;", "not a number"),
        ("int a = m;", "'m' is not a parameter"),
        ("__dispatch_kernel(kk)(x);", "Did you mean 'k'"),
        ("__dispatch_kernel(k, n)(x);", "both a grid size and a block size"),
        ("var y = DrJitTensor<Foo>.empty(1);", "cannot hold 'Foo'"),
        ("int a = " + "(" * 100 + "1" + ")" * 100 + ";", "nest at most 64"),
        ("int a = " + "- " * 5000 + "1;", "nest at most 64"),
        ("int a = " + "1 + " * 5000 + "1;", "nest at most 64"),
    ],
    ids=lambda text: text[:24],
)
def test_an_error_is_at_its_line(body, message):
    with pytest.raises(CompileError, match=f"^{PATH}:2: error: .*{message}"):
        parse(with_body(body))


def test_a_body_that_is_too_long_is_refused():
    with pytest.raises(CompileError, match="at most 20000 tokens"):
        parse(with_body("int a = 1;" * 5000))


def test_an_entry_point_inside_other_host_code_is_not_one():
    assert parse(f"[TorchEntryPoint] void old() {{\n{SOURCE}}}") == ()


def test_comments_and_literals_hide_their_contents():
    text = 'a /* " */ "\\" //" R"x()")x" \'"\' // \\\n b\n c'
    assert [token.kind for token in tokenize(text)] == ["name", *["string"] * 3, "name"]


def mutate(rng):
    pieces = re.findall(r"\w+|\W", SOURCE)
    for _ in range(rng.choice([1, 1, 2, 5])):
        start = rng.randrange(len(pieces) + 1)
        span = slice(start, start + rng.choice([0, 1, 1, 2, 20]))
        repeated = pieces[span] * rng.choice([2, 2, 2, 70, 300])
        pieces[span] = rng.choice([[], [rng.choice(PIECES)], rng.choices(PIECES, k=3), repeated])
    return "".join(pieces)


def try_mutations(count, before_each=lambda: None):
    rng, outcomes = random.Random(0), Counter()
    for _ in range(count):
        text = mutate(rng)
        before_each()
        try:
            outcomes["parsed" if parse(text) else "no entry point"] += 1
        except CompileError as error:
            assert str(error).startswith(PATH), text
            outcomes["refused"] += 1
        except BaseException:
            print(text)
            raise
    return outcomes


def test_mutated_input_gives_only_our_own_errors():
    outcomes = try_mutations(500)
    assert min(outcomes["parsed"], outcomes["refused"]) > 100


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (1 << 29, 1 << 29))
    signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    print(try_mutations(int(sys.argv[1]), lambda: signal.setitimer(signal.ITIMER_VIRTUAL, 2)))
