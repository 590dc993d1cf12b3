"""What `export` writes and refuses. None of this needs a graphics driver."""

import json
import os
import shutil
import struct
import subprocess
import sys
from functools import partial
from pathlib import Path

import drjit as dr
import numpy as np
import pytest
from export.cases import CASES
from export.runners import layout_of
from export.scenes import FORMAT_1, stripes
from support import load

import slang2drjit
from slang2drjit import ArgumentError, UnsupportedCapability, export
from slang2drjit.cli.main import main

SOURCE = """interface IShape { float distance(float3 p); }
struct Ball : IShape { float radius; float distance(float3 p) { return length(p) - radius; } }
struct Lamp { float3 colour; bool on = true; }
struct Paint
{
    Lamp lamps[2];
    float2x2 turn;
    Texture2D<float> mask;
    SamplerState sampler;
    TensorView<int> counts;
    float3 at(float2 uv, float gain) { return gain * lamps[counts[0]].colour * mask.Sample(sampler, mul(turn, uv)); }
}
float shifted(IShape shape, float3 p) { return shape.distance(p + 1); }
float lookUp(TensorView<float> table, uint i) { return table[i]; }
float precise(float x) {
    return float(double(x) * 1.0000001l); }
float doubleSine(float x) { return float(sin(double(x))); }
uint hashed(uint x) { return uint(uint64_t(x) * 0x9E3779B97F4A7C15ull >> 32); }
int64_t long_(int x) { return x; }
float native(float x) { __intrinsic_asm "__expf($0)"; }
float callsNative(float x) { return native(x); }
float waves(float x) { return WaveActiveSum(x); }
void nothing(float x) {}
float huge(uint i) { float a[70000]; a[i] = 1; return a[i / 2]; }
float twice(float x) { return 2 * x; }
float twice(float2 x) { return 2 * x.y; }
T same<T>(T x) { return x; }
[CUDAKernel] void kernel(TensorView<float> y) { y[0] = 1; }
"""
SHADERS = {f"shader.{x}" for x in ("wgsl", "spv", "hlsl", "metal", "glsl", "slang")}
PAINT = {"turn": np.eye(2), "mask": np.arange(6.0).reshape(2, 3), "counts": [1, 0], "gain": [0.5]}
PAINT |= {
    "lamps[0].colour": [1, 2, 3],
    "lamps[1].colour": [4, 5, 6],
    "lamps[0].on": True,
    "lamps[1].on": False,
}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def paint(ad):
    mask = ad.Texture2f(ad.TensorXf(PAINT["mask"][..., None]), wrap_mode=dr.WrapMode.Repeat)
    lamps = [
        {"colour": ad.Array3f(1, 2, 3), "on": True},
        {"colour": (4, 5, 6), "on": ad.Bool(False)},
    ]
    return load(SOURCE).Paint(lamps, ad.Matrix2f(1), mask, mask, ad.Int(1, 0))


def test_the_layout_says_where_each_value_is(ad, tmp_path):
    gain = ad.Float(0.5)
    dr.enable_grad(gain)
    export(paint(ad).at, tmp_path, preview="image", gain=gain)
    assert {*contents(tmp_path)} == {*SHADERS, "data.bin", "layout.json", "index.html"}
    layout, data = layout_of(tmp_path), (tmp_path / "data.bin").read_bytes()
    assert (layout["format"], layout["function"], layout["preview"]) == (1, "s2d_Paint_at", "image")
    assert (layout["inputs"]["stride"], layout["outputs"]["stride"]) == (8, 12)
    assert {field["name"] for field in layout["data"]["fields"]} == {*PAINT}
    for field in layout["data"]["fields"]:
        found = np.frombuffer(
            data, f"{field['scalar'][0]}4", int(np.prod(field["shape"])), field["offset"]
        )
        assert list(found) == list(np.ravel(PAINT[field["name"]]))


def test_another_process_and_the_command_line_write_the_same_bytes(cpu, tmp_path):
    export(paint(cpu).at, tmp_path / "python", preview="image", gain=0.5)
    (tmp_path / "pâte à.slang").write_text(SOURCE.replace("\n", "\r\n"), "utf-16")
    np.savez(
        tmp_path / "values.npz",
        **{k: v for k, v in PAINT.items() if k != "lamps[0].on"},
        sampler="linear, repeat",
    )
    words = (
        "pâte à.slang",
        "Paint.at",
        "-o",
        "shell",
        "--values",
        "values.npz",
        "--preview",
        "image",
    )
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    subprocess.run(
        [sys.executable, "-m", "slang2drjit", "export", *words],
        cwd=tmp_path,
        env=environment,
        check=True,
    )
    assert contents(tmp_path / "shell") == contents(tmp_path / "python")


def test_a_network_keeps_its_loops(cpu, tmp_path):
    export(CASES["neural_texture"](cpu, np.random.default_rng(0))[0], tmp_path, targets="wgsl")
    assert (tmp_path / "shader.wgsl").read_text().count("fma(") < 100  # of 1,376 products


REFUSED = [
    ("precise", "wgsl", ":16: .*WGSL has no double"),
    ("precise", "msl", ":16: .*MSL has no double"),
    ("doubleSine", "glsl", ":17: .*sin of a 64-bit"),
    ("hashed", "wgsl", ":18: .*WGSL has no 64-bit integers"),
    ("long_", "hlsl", ":19: .*'result' has 64 bits"),
    ("callsNative", "hlsl", ":21: .*inline CUDA"),
    ("waves", "spirv", ":22: .*wave operation"),
    ("nothing", "msl", ":23: .*no result"),
    ("huge", "wgsl", ":24: .*local array"),
]


@pytest.mark.parametrize("name, target, message", REFUSED)
def test_what_a_target_lacks_is_refused_at_its_line(name, target, message, tmp_path):
    with pytest.raises(UnsupportedCapability, match=f"source.slang{message}"):
        export(getattr(load(SOURCE), name), tmp_path / "out", targets=["glsl", target])
    assert not (tmp_path / "out").exists()


def test_a_buffer_past_the_limit_of_webgpu_is_refused(cpu, tmp_path):
    table = dr.zeros(cpu.Float, (32 << 20) + 1)
    with pytest.raises(UnsupportedCapability, match=":14: .*WebGPU holds 128 MiB"):
        export(load(SOURCE).lookUp, tmp_path, table=table)
    assert not contents(tmp_path)


def test_bad_arguments_are_named(cpu, tmp_path):
    module = load(SOURCE)
    ball = module.Ball(1.0)
    for function, options, message in [
        (module.kernel, {}, "takes a plain Slang function"),
        (ball.distance, {"targets": ["wgls"]}, "Did you mean 'wgsl'"),
        (ball.distance, {"targets": 3}, "no target 3"),
        (ball.distance, {"preview": True}, "no preview True"),
        (ball.distance, {"preview": "image"}, "needs float3 f.float2 uv.*also takes float3 p"),
        (ball.distance, {"q": 1}, "no parameter 'q'"),
        (ball.distance, {"p": "far"}, "'p' is float3, but got"),
        (module.Ball(cpu.Float(1, 2)).distance, {}, "'this.radius' has 2 values"),
        (module.Ball.distance, {"preview": "surface"}, "not bound to an object"),
        (module.lookUp, {}, "cannot stay open.*Pass table="),
        (module.shifted, {}, "'shape' is IShape"),
        (module.twice, {}, r'more than one overload(?s:.*)module\["twice\(float2\)"\]'),
        (partial(ball.distance, 1, 2), {}, "more arguments than"),
        (partial(ball.distance, 1), {"p": 2}, "'p' twice"),
        (module.same, {}, "is generic"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            export(function, tmp_path, **options)
    assert not contents(tmp_path)


def test_an_interface_an_overload_and_a_generic_are_resolved(tmp_path):
    module = load(SOURCE)
    for function, options, name in [
        (slang2drjit.grad(module.shifted, "p"), {"shape": module.Ball(1.0)}, "s2d_shifted_grad_p"),
        (slang2drjit.grad(module.Ball(1.0).distance, "p"), {}, "s2d_Ball_distance_grad_p"),
        (partial(module.shifted, module.Ball(1.0), p=2), {}, "s2d_shifted"),
        (module.twice, {"preview": "image"}, "s2d_twice"),
        (module["twice(float)"], {}, "s2d_twice"),
        (module["same<int2>"], {}, "s2d_same"),
    ]:
        export(function, tmp_path, targets="wgsl", **options)
        assert f"fn {name}(" in (tmp_path / "shader.wgsl").read_text()


def test_only_our_own_files_are_replaced_or_removed(tmp_path):
    distance = load(SOURCE).Ball(1.0).distance
    (tmp_path / "notes.txt").write_text("mine")
    export(distance, tmp_path, preview="surface")
    (tmp_path / "index.html").write_text("mine now")
    export(load(SOURCE).Ball(2.0).distance, tmp_path, targets="glsl")
    before = contents(tmp_path)
    assert {*before} == {
        "notes.txt",
        "index.html",
        "shader.glsl",
        "shader.slang",
        "data.bin",
        "layout.json",
    }
    assert (before["index.html"], before["data.bin"]) == (b"mine now", np.float32(2).tobytes())
    with pytest.raises(ArgumentError, match="would overwrite .*index.html"):
        export(distance, tmp_path, preview="surface")
    with pytest.raises(ArgumentError, match="notes.txt is a file"):
        export(distance, tmp_path / "notes.txt" / "out")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["shader.slang", "layout.json"])
def test_a_users_file_with_one_of_our_names_is_kept(name, tmp_path):
    (tmp_path / name).write_text("{}")
    with pytest.raises(ArgumentError, match=f"would overwrite .*{name}"):
        export(load(SOURCE).Ball(1.0).distance, tmp_path)
    assert contents(tmp_path) == {name: b"{}"}


@pytest.mark.posix("symbolic links")
def test_a_link_to_nowhere_is_kept(tmp_path):
    (tmp_path / "data.bin").symlink_to(tmp_path / "unmounted")
    with pytest.raises(ArgumentError, match="would overwrite .*data.bin"):
        export(load(SOURCE).Ball(1.0).distance, tmp_path, targets="wgsl")


def test_a_layout_that_was_changed_is_kept_but_one_that_was_reformatted_is_not(tmp_path):
    distance = load(SOURCE).Ball(1.0).distance
    export(distance, tmp_path, targets="wgsl")
    layout, before = layout_of(tmp_path), contents(tmp_path)
    (tmp_path / "layout.json").write_text(json.dumps(layout | {"notes": "mine"}))
    with pytest.raises(ArgumentError, match="would overwrite .*: layout.json"):
        export(distance, tmp_path, targets="wgsl")
    (tmp_path / "layout.json").write_text(json.dumps(layout, sort_keys=True))
    export(distance, tmp_path, targets="wgsl")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["shader.glsl", "data.bin", "layout.json"])
def test_an_interrupted_export_leaves_the_earlier_one(name, tmp_path, monkeypatch):
    export(load(SOURCE).Ball(1.0).distance, tmp_path, targets="wgsl")
    before, replace, interrupts = contents(tmp_path), Path.replace, [KeyboardInterrupt()]

    def interrupted(source, target):
        replace(source, target)
        if target == tmp_path / name and interrupts:
            raise interrupts.pop()

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        export(load(SOURCE).Ball(2.0).distance, tmp_path, targets="glsl")
    assert contents(tmp_path) == before


def test_the_first_format_is_still_written_and_can_be_replaced(cpu, tmp_path):
    """People's programs read it, so a change here needs a new version."""
    folder = shutil.copytree(FORMAT_1, tmp_path / "out")
    export(stripes().eval, folder, targets="wgsl", preview="material")
    sums = {"files": None, "checksum": None}
    assert layout_of(folder) | sums == layout_of(FORMAT_1) | sums
    assert contents(folder)["data.bin"] == contents(FORMAT_1)["data.bin"]


def test_the_command_line_names_what_is_wrong(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.slang").write_text(SOURCE)

    def fails(message, *words):
        assert main(words) == 1 and message in capsys.readouterr().err

    for function, values, message in [
        ("Ball::distanc", {}, "Did you mean 'Ball.distance'"),
        ("Ball.distance", {}, "has no 'radius'"),
        ("Ball.distance", {"radius": 1, "radios": 2}, "has 'radios'"),
        ("Paint.at", PAINT | {"counts": [0.5]}, "'counts' is TensorView<int>"),
        ("Paint.at", PAINT | {"mask": np.ones(3)}, "shape (3,)"),
        ("Paint.at", PAINT | {"sampler": "cubic"}, "linear or nearest"),
    ]:
        np.savez("v.npz", **values)
        fails(message, "export", "a.slang", function, "-o", "out", "--values", "v.npz")
    fails("not a .npz file", "export", "a.slang", "lookUp", "-o", "out", "--values", "a.slang")
    fails("not a folder that export wrote", "view", "out")
    assert main(["export", "a.slang", "twice(float2)", "-o", "out", "--target", "msl"]) == 0
    assert layout_of(tmp_path / "out")["inputs"]["stride"] == 8

    np.savez("v.npz", shape="Ball", **{"shape.radius": 3})
    assert (
        main(["export", "a.slang", "shifted", "-o", "out", "--values", "v.npz", "--target", "msl"])
        == 0
    )
    assert (tmp_path / "out" / "data.bin").read_bytes() == np.float32(3).tobytes()
    fails("has no preview", "view", "out")
    layout = layout_of(tmp_path / "out") | {"preview": "surface", "previewArguments": ["position"]}
    for change, message in [
        ({"format": 2}, "newer"),
        ({"preview": "../image"}, "damaged"),
        ({"previewArguments": ["1 + 1"]}, "damaged"),
        ({"data": {"size": 8}}, "damaged"),
    ]:
        (tmp_path / "out" / "layout.json").write_text(json.dumps(layout | change))
        fails(message, "view", "out")


def test_the_command_line_stores_globals(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.slang").write_text(
        "uniform float gain, bias, spare; Sampler1D<float> ramp; Texture1D<int> labels;\n"
        "float f(float x) { return gain * ramp.SampleLevel(x, 0) + labels[0] + bias; }"
    )
    np.savez("v.npz", gain=2, spare=3, labels=[-4], **{"ramp.texture": [0.5]})
    assert main(["export", "a.slang", "f", "-o", ".", "--values", "v.npz", "--target", "msl"]) == 0
    assert [x["name"] for x in layout_of(tmp_path)["inputs"]["fields"]] == ["x", "bias"]
    assert (tmp_path / "data.bin").read_bytes() == struct.pack("<ffi", 2, 0.5, -4)


def test_a_bundle_is_refused(tmp_path):
    (tmp_path / "a.slang").write_text("float f(float x) { return x; }")
    assert main(["bundle", str(tmp_path / "a.slang"), "--target", "cpu"]) == 0
    with pytest.raises(UnsupportedCapability, match="is a bundle"):
        export(slang2drjit.loadBundle(tmp_path / "a.s2d").f, tmp_path / "out")
