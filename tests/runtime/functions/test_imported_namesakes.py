"""Two imported modules may declare one name. Neither is taken in silence."""

import pickle
import re

import drjit as dr
import pytest

import slang2drjit
from slang2drjit import ArgumentError
from slang2drjit.cli.main import main

pytestmark = pytest.mark.parity

MODULE = """
#include "common.slang"
static const float PI = 3; static const int K = {k};
enum Mode {{ Only = {k} }};
struct S {{ {fields} float a = {k}; float get() {{ return {k} * a; }} }};
struct Twin {{ float a; float get() {{ return {k} * a; }} }};
float gain(float x) {{ return {k} * x; }}
Twin make{k}(float x) {{ Twin t = {{ x }}; return t; }}
float own(float x) {{ return {k}; }}
float overloaded({parameter} x) {{ return {k}; }}
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("namesakes")
    (folder / "common.slang").write_text(
        "struct Shared { float v; float twice() { return 2 * v; } };"
    )
    (folder / "one.slang").write_text(MODULE.format(k=2, fields="", parameter="float"))
    (folder / "two.slang").write_text(MODULE.format(k=30, fields="int n;", parameter="int"))
    (folder / "both.slang").write_text("import one; import two; float own(float x) { return 7; }")
    return folder / "both.slang"


@pytest.fixture(scope="module")
def module(path):
    return slang2drjit.loadModule(path, backend="llvm")


@pytest.mark.parametrize("name", ["gain", "S", "Twin", "K", "Mode"])
def test_the_error_names_both_files_and_what_to_write(module, name):
    with pytest.raises(ArgumentError, match=r"one\.slang:\d+\n.*two\.slang:\d+") as error:
        getattr(module, name)
    first, second = (
        getattr(getattr(module, x), name)
        for x in re.findall(rf"module\.(\w+)\.{name}", str(error.value))
    )
    assert first is not second


def test_each_is_reached_through_its_file(cpu, module):
    x, one, two = cpu.Float(1), module.one, module.two
    assert (one.gain(x)[0], two.gain(x)[0], one.K, two.K) == (2, 30, 2, 30)
    assert (one.Mode.Only, two.Mode.Only) == (2, 30)
    assert (one.S().get()[0], two.S(n=0).get()[0]) == (4, 900)
    assert (module.make2(x).get()[0], module.make30(x).get()[0]) == (2, 30)
    assert pickle.loads(pickle.dumps(two.Twin(1.0))).get()[0] == 30
    assert pickle.loads(pickle.dumps(two.gain))(x)[0] == 30


def test_what_has_one_meaning_keeps_its_name(cpu, module):
    x = cpu.Float(1)
    assert (module.own(x)[0], module.two.own(x)[0], module.PI) == (7, 30, 3)
    assert (module.overloaded(x)[0], module.overloaded(cpu.Int(1))[0]) == (2, 30)
    assert module.Shared(x).twice()[0] == 2


def test_a_bundle_has_both(cpu, tmp_path, capsys):
    for name, k in ("one", 2), ("two", 30):
        (tmp_path / f"{name}.slang").write_text(f"int gain(int x) {{ return {k} * x; }}")
    (tmp_path / "both.slang").write_text("import one; import two;")
    assert main(["bundle", str(tmp_path / "both.slang"), "--target", "cpu"]) == 0
    assert "left out" not in capsys.readouterr().err
    bundle = slang2drjit.loadBundle(tmp_path / "both.s2d")
    assert dr.all(bundle.two.gain(cpu.Int(1)) == 30)
