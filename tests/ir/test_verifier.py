"""The verifier accepts sound IR, and rejects each kind of broken IR."""

from types import SimpleNamespace

import pytest

from slang2drjit.ir.nodes import TRUE, Call, Carried, Function, If, Loop, Memory, Value, constant
from slang2drjit.ir.verifier import Malformed, verify

pytestmark = pytest.mark.fast

X, N, FLAG = Value("input", "f32"), Value("input", "i32"), Value("input", "bool")
SINE = Value("sin", "f32", (X,))
ARRAY = Value("alloc", "f32", data=Memory((4,)))
PHI, RESULT = Value("phi", "f32"), Value("result", "f32")
STRAY = Value("input", "f32")
CALLEE = Function([STRAY], [], [STRAY])


def function(*body, outputs=()):
    return Function([X, N, FLAG], list(body), list(outputs))


def loop(*body, entry=TRUE, again=FLAG, first=X, next_=PHI, result=RESULT):
    return Loop(entry, again, None, list(body), [Carried(first, PHI, next_, result)])


def call(*args, callee=CALLEE, results=(RESULT,)):
    return Call(callee, SimpleNamespace(name="soft"), args, list(results), None)


SOUND = {
    "straight": function(SINE, outputs=[SINE, constant("f32", 1)]),
    "used after its branch": function(If(FLAG, [SINE]), Value("select", "f32", (FLAG, SINE, X))),
    "loop": function(loop(SINE, next_=SINE), outputs=[RESULT]),
    "memory": function(ARRAY, Value("store", "void", (ARRAY, N, X)), Value("load", "f32", (ARRAY, N))),
    "call": function(call(X), outputs=[RESULT]),
}  # fmt: skip
UNDEFINED = {
    "before its definition": function(Value("cos", "f32", (SINE,)), SINE),
    "another function's input": function(Value("cos", "f32", (STRAY,))),
    "output": function(outputs=[SINE]),
    "condition": function(If(Value("input", "bool"))),
    "in a branch": function(If(FLAG, [], [Value("cos", "f32", (SINE,))])),
    "after its loop": function(loop(SINE), outputs=[SINE]),
    "after its branch and loop": function(loop(If(FLAG, [SINE])), outputs=[SINE]),
    "phi after its loop": function(loop(), outputs=[PHI]),
    "result within its loop": function(loop(next_=RESULT)),
    "start from the body": function(loop(SINE, first=SINE)),
    "argument of a call": function(call(SINE)),
    "in a callee": function(call(X, callee=Function([STRAY], [], [SINE]))),
    "memory": function(Value("load", "f32", (ARRAY, N))),
}
TWICE = {
    "in a row": function(SINE, SINE),
    "in both branches": function(If(FLAG, [SINE], [SINE])),
    "in a loop and after it": function(loop(SINE), SINE),
    "a phi of two loops": function(loop(), loop(result=Value("result", "f32"))),
    "a result": function(call(X), call(X)),
}
ILL_TYPED = {
    "unknown operation": function(Value("sine", "f32", (X,))),
    "constant in a body": function(constant("f32", 1)),
    "mixed operands": function(Value("add", "f32", (X, N))),
    "result": function(Value("sin", "f64", (X,))),
    "too few operands": function(Value("add", "f32", (X,))),
    "comparison of two types": function(Value("lt", "bool", (X, N))),
    "comparison that is no bool": function(Value("lt", "f32", (X, X))),
    "select by a number": function(Value("select", "f32", (N, X, X))),
    "select of two types": function(Value("select", "f32", (FLAG, X, N))),
    "if on a number": function(If(N)),
    "loop entered by a number": function(loop(entry=N)),
    "loop repeated by a number": function(loop(again=N)),
    "start of a variable": function(loop(first=N)),
    "next of a variable": function(loop(next_=N)),
    "result of a variable": function(loop(result=Value("result", "i32"))),
    "too few indices": function(ARRAY, Value("load", "f32", (ARRAY,))),
    "real index": function(ARRAY, Value("load", "f32", (ARRAY, X))),
    "load of another type": function(ARRAY, Value("load", "i32", (ARRAY, N))),
    "store of another type": function(ARRAY, Value("store", "void", (ARRAY, N, N))),
    "load from what is no memory": function(Value("load", "f32", (X, N))),
    "argument of a call": function(call(N)),
    "result of a call": function(call(X, results=[Value("result", "i32")])),
}


@pytest.mark.parametrize("name", SOUND)
def test_sound_ir_is_returned(name):
    assert verify(SOUND[name]) is SOUND[name]


@pytest.mark.parametrize("name", UNDEFINED)
def test_a_value_is_used_only_where_it_is_defined(name):
    with pytest.raises(Malformed, match="not defined there"):
        verify(UNDEFINED[name])


@pytest.mark.parametrize("name", TWICE)
def test_a_value_is_defined_once(name):
    with pytest.raises(Malformed, match="defined twice"):
        verify(TWICE[name])


@pytest.mark.parametrize("name", ILL_TYPED)
def test_types_must_fit(name):
    with pytest.raises(Malformed) as caught:
        verify(ILL_TYPED[name])
    assert "defined" not in str(caught.value)
