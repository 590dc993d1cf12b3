"""A field that has an initial value in the source may be left out."""

import pickle

import drjit as dr
import pytest
from support import load

import slang2drjit
from slang2drjit import ArgumentError, CompileError
from slang2drjit.cli.main import main

SOURCE = """
static const float GAIN = 3;
enum Mode { Plain, Striped }
struct Coat { float ior = 1.5; float depth; }

#define SHARED no_diff float2 shift = float2(1, -1);
namespace paints
{
struct Paint
{
    DiffTensorView table;
    float3 tint = float3(1, 2, GAIN);
    private float low, weights[2] = { 4, sqrt(25.0) };
    static const int COUNT = 2;
    typealias Real = float;
    Mode mode = Mode.Striped;
    Coat coat = { 2, 7 };
    SHARED
    __init(DiffTensorView given) { table = given; tint = 0; }
    float sum() { return table[0] + low + tint.z + weights[1] + coat.depth + shift.y; }
};
}
struct Scaled<T : IFloat, let N : int> { T x; T scale = T(N); T apply() { return x * scale; } }
struct Lobe { float roughness = 0.25; float twice() { return 2 * roughness; } }
"""


def test_left_out_fields(ad):
    module = load(SOURCE)
    paint = module.paints.Paint(table=ad.Float(100), low=20)
    assert (paint.tint, paint.weights, paint.mode) == ((1, 2, 3), (4, 5), module.Mode.Striped)
    assert paint.sum()[0] == 134
    paint.coat.depth = 0
    assert module.paints.Paint(ad.Float(0), low=0).coat.depth == 7
    assert module["Scaled<float, 4>"](ad.Float(2)).apply()[0] == 8
    assert module.Coat(depth=1, ior=2).ior == 2
    with pytest.raises(ArgumentError, match="missing the field 'depth'"):
        module.Coat(ior=2)


def test_no_field_given(backend):
    lobe = load(SOURCE, backend=backend).Lobe
    assert lobe().twice()[0] == pickle.loads(pickle.dumps(lobe())).twice()[0] == 0.5
    assert dr.zeros(lobe, 2).twice().numpy().tolist() == [0, 0]


def test_a_value_that_reads_another_field():
    module = load("struct Pair { float a; float b = 2 * a; }")
    with pytest.raises(CompileError, match=r"source.slang:1:"):
        module.Pair(a=1)


def test_a_bundle_has_them(tmp_path):
    (tmp_path / "coat.slang").write_text("struct Coat { float ior = 1.5; float depth; }")
    assert not main(["bundle", str(tmp_path / "coat.slang"), "-o", str(tmp_path / "coat.s2d")])
    assert slang2drjit.loadBundle(tmp_path / "coat.s2d").Coat(depth=1).ior == 1.5
