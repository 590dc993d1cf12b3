"""Vectors, matrices, arrays, enums and structs; other forms of views; scalars with gradients."""

import collections
import os
import random
import subprocess
import sys

import drjit as dr
import numpy as np
import pytest
from support import ONE_THREAD, THREAD, assert_close, check, load, tracked

import slang2drjit
from slang2drjit import ArgumentError
from slang2drjit.runtime.values import foreign
from slang2drjit.runtime.values.dtypes import DTYPES

pytestmark = pytest.mark.parity

SOURCE = f"""
enum Mode : uint8_t {{ Add, Multiply = 4 }};
enum Other {{ Add = 1 }};
struct Nothing {{}}
struct Camera : IDifferentiable {{ float3 o; Nothing nothing; float scale; no_diff float bias; int id; }}
struct Layer<T : __BuiltinFloatingPointType, let N : int> {{ DiffTensorView<T> weights[N]; Mode mode; }}

[CUDAKernel] [Differentiable]
void project(DiffTensorView x, Camera camera, float2x3 m, double gains[2], DiffTensorView y)
{{
    {THREAD}
    if (i >= x.size(0)) return;
    let p = mul(m, camera.o * x[i]) * camera.scale + camera.bias + camera.id;
    y[i] = p.x * float(gains[0]) + p.y * float(gains[1]);
}}
[CUDAKernel] [Differentiable]
void layer(Layer<float, 2> layer, DiffTensorView y)
{{
    {THREAD}
    if (i >= y.size(0)) return;
    float a = layer.weights[i % 2][i], b = layer.weights[1 - i % 2][0];
    y[i] = layer.mode == Mode.Add ? a + b : a * b;
}}
[CUDAKernel] void swizzle(TensorView<float3> p, TensorView<int2> cell, TensorView<float4> y)
{{
    {THREAD}
    if (i >= p.size(0)) return;
    y[i] = float4(p[i].zyx, cell[i].y);
    y[i].w += cell[i].x;
}}
[CUDAKernel] [Differentiable]
void rotate(DiffTensorView p, DiffTensorView y)
{{
    {THREAD}
    if (i < p.size(0)) [ForceUnroll] for (int k = 0; k < 3; k++) y[i, k] = p[i, (k + 1) % 3] * (k + 1);
}}
[CUDAKernel] void widen(TensorView<int16_t> a, TensorView<uint16_t> b, TensorView<int> y)
{{
    {THREAD}
    if (i < a.size(0)) y[i] = int(a[i]) + int(b[i]);
}}
[CUDAKernel] void huge(float values[5000], TensorView<float> y) {{}}
"""
CAMERA = {"o": (1, 2, 3), "nothing": {}, "scale": 0.5, "bias": 0.25, "id": 2}
MATRIX = [[1, 2, 3], [-4, 5, 0.5]]


@pytest.fixture(scope="module")
def module():
    return load(SOURCE)


def projected(x, o=CAMERA["o"], scale=0.5, m=MATRIX, gains=(1, 10)):
    return (np.outer(x, o) @ np.transpose(m) * scale + 2.25) @ np.asarray(gains)


def test_a_struct_in_each_of_its_forms(module, ad):
    x = ad.Float(1, -2)
    named = collections.namedtuple("Camera", CAMERA)(**CAMERA)
    scalar_vector = {**CAMERA, "o": dr.scalar.Array3f(1, 2, 3)}
    for camera in (CAMERA, module.Camera(**CAMERA), named, tuple(named), scalar_vector):
        for m in (MATRIX, np.array(MATRIX)):
            y = module.project(x=x, camera=camera, m=m, gains=[1, 10]).autoLaunch()
            assert_close(y, projected([1, -2]))


def test_scalars_vectors_and_matrices_receive_gradients(module, ad):
    def launch(x, o, scale, m, gain):
        camera = {
            **CAMERA,
            "o": ad.Array3f(*(dr.gather(ad.Float, o, k) for k in range(3))),
            "scale": scale,
        }
        return module.project(x=x, camera=camera, m=m, gains=[1, gain]).autoLaunch()

    def oracle(x, o, scale, m, gain):
        return projected(x, o, scale, m, (1, gain[0]))

    inputs = (
        ad.Float(1, -2, 0.5),
        ad.Float(1, 2, 3),
        ad.TensorXf(0.5),
        ad.TensorXf(MATRIX),
        ad.Float64(3),
    )
    check(launch, oracle, *inputs)


def test_a_scalar_shared_by_many_threads(module, ad):
    scale = tracked(ad.Float(0.5))
    x = np.random.default_rng(0).random(300_000)
    camera = {**CAMERA, "scale": scale, "id": ad.Int(2), "o": ad.Float(1, 2, 3)}
    y = module.project(x=ad.Float(x), camera=camera, m=MATRIX, gains=[1, 10]).autoLaunch()
    assert_close(y, projected(x))
    dr.backward(y)
    assert_close(dr.grad(scale), [np.sum(projected(x, scale=1) - projected(x, scale=0))])


@pytest.mark.parametrize("mode", ["Add", "Multiply"])
def test_views_inside_a_generic_struct(module, ad, mode):
    def launch(a, b):
        layer = module.Layer(weights=[a, b], mode=getattr(module.Mode, mode))
        return module.layer(layer=layer).autoLaunch()

    def oracle(a, b):
        first, second = np.array([a[0], b[1], a[2]]), np.array([b[0], a[0], b[0]])
        return first + second if mode == "Add" else first * second

    check(launch, oracle, ad.Float(1, 2, 3), ad.Float(4, 5, 6))
    by_name = module.layer(layer={"weights": [ad.Float(2), ad.Float(3)], "mode": mode}).autoLaunch()
    assert by_name[0] == (5 if mode == "Add" else 6)


def test_views_of_vectors(module, ad):
    points, cells = np.arange(6.0).reshape(2, 3), np.array([[10, 20], [30, 40]], np.int32)
    expected = np.column_stack([points[:, ::-1], cells.sum(1)])
    y = module.swizzle(p=ad.TensorXf(points), cell=ad.TensorXi(cells)).autoLaunch()
    assert type(y) is ad.TensorXf and np.array_equal(y.numpy(), expected)
    y = module.swizzle(p=ad.Array3f(points.T.copy()), cell=cells).autoLaunch()
    assert type(y) is ad.Array4f and np.array_equal(y.numpy(), expected.T)
    passed = dr.zeros(ad.Array4f, 2)
    assert module.swizzle(p=ad.TensorXf(points), cell=cells, y=passed).autoLaunch() is passed
    assert np.array_equal(passed.numpy(), expected.T)
    with pytest.raises(ArgumentError, match=r"'p' is TensorView<float3>.*got shape \(3, 2\)"):
        module.swizzle(p=ad.TensorXf(points.T.copy()), cell=cells).autoLaunch()


def test_a_vector_array_is_seen_as_rows(module, ad):
    p = ad.Array3f([1, 2], [3, 4], [5, 6])

    def oracle(p):
        return np.roll(p, -1, 0) * [[1], [2], [3]]

    check(lambda p: module.rotate(p=p).autoLaunch(2), lambda p: oracle(p).T, p)
    check(lambda p: module.rotate(p=p, y=dr.zeros(ad.Array3f, 2)).autoLaunch(2), oracle, p)
    uneven = ad.Array3f(1, [3, 4], 5)
    assert module.rotate(p=uneven).autoLaunch(2).numpy().tolist() == [[3, 10, 3], [4, 10, 3]]


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    __dlpack__ = None


@pytest.mark.parametrize("wrap", [lambda array: array, OnlyDLPack])
def test_foreign_arrays(module, ad, wrap):
    strided = np.arange(24, dtype=np.float32).reshape(6, 4)[::-2, 1:]
    y = module.rotate(p=wrap(strided), y=dr.zeros(ad.TensorXf, (3, 3))).autoLaunch(3)
    assert_close(y, np.roll(strided, -1, 1) * [1, 2, 3])
    a, b = np.int16([-32768, 5, 32257]), np.uint16([65535, 0, 7, 0, 32769])[::2]
    y = module.widen(a=wrap(a), b=wrap(b), y=dr.zeros(ad.Int, 3)).autoLaunch()
    assert list(y) == [32767, 12, 65026]


def test_a_foreign_array_is_copied_at_each_launch(module, ad):
    shared, other = np.ones(64, np.float32), tracked(dr.ones(ad.Float, 64))
    call = module.layer(layer={"weights": [other, shared], "mode": "Multiply"})
    first = call.autoLaunch()
    shared[:] = 3
    dr.backward(first)
    assert (first[0], dr.grad(other)[2], call.autoLaunch()[0]) == (1, 1, 3)


def bad_calls(module, types):
    def project(**changes):
        return module.project(
            **{"x": types.Float(1), "camera": CAMERA, "m": MATRIX, "gains": [1, 2], **changes}
        )

    def layer(**changes):
        return module.layer(layer={"weights": [types.Float(1)] * 2, "mode": 0, **changes})

    ones = np.ones((1, 3), np.float32)
    return {
        "has no field 'scal'. Did you mean 'scale'": lambda: project(camera={**CAMERA, "scal": 1}),
        "its field 'nothing' is missing": lambda: project(camera={"o": (1, 2, 3)}),
        r"Camera\(\) .* is missing the field 'nothing'": lambda: module.Camera(o=1),
        r"Camera\(\) .* has no field 'oo'": lambda: module.Camera(oo=1),
        "'camera' is Camera, but got a Layer": lambda: project(camera=module.Layer([], 0)),
        "'camera' is Camera, but got int": lambda: project(camera=1),
        "'camera.o' is float3, which has 3 items, but got 2": lambda: project(
            camera={**CAMERA, "o": (1, 2)}
        ),
        "'camera.id' is int .* cannot hold 2147483648": lambda: project(
            camera={**CAMERA, "id": 2**31}
        ),
        r"'m\[1\]' is float3, but got float": lambda: project(m=[[1, 2, 3], 1.0]),
        r"'gains\[1\]' is double .* got drjit.*Float\.": lambda: project(gains=[1, types.Float(1)]),
        "missing the argument 'm'": lambda: project(m=None),
        "no case 'Ad'. Did you mean 'Add'": lambda: layer(mode="Ad"),
        "'layer.mode' is Mode, but got <Other.Add": lambda: layer(mode=module.Other.Add),
        r"missing the argument 'layer.weights\[1\]'": lambda: layer(weights=[types.Float(1), None]),
        "got an array of float64. Convert it to float32": lambda: module.rotate(
            p=np.ones((1, 3)), y=types.TensorXf(ones)
        ).autoLaunch(1),
        "'y' .* are read-only": lambda: module.rotate(p=types.TensorXf(ones), y=ones),
        "Pass a NumPy array": lambda: module.widen(a=types.Int(1), b=types.Int(1)),
    }


@pytest.mark.parametrize("message", bad_calls(None, None))
def test_bad_values_name_the_culprit(module, cpu, message):
    with pytest.raises(ArgumentError, match=message):
        bad_calls(module, cpu)[message]()


def test_too_many_parameter_bytes(module):
    with pytest.raises(slang2drjit.UnsupportedCapability, match=r"'values' .* past 32764 bytes"):
        module.huge(values=[0] * 5000)


SCALARS = {
    "bool": (0, 1),
    "int8_t": (-128, 127),
    "uint8_t": (0, 255),
    "int16_t": (-(2**15), 2**15 - 1),
    "uint16_t": (0, 2**16 - 1),
    "int": (-(2**31), 2**31 - 1),
    "uint": (0, 2**32 - 1),
    "int64_t": (-(2**52), 2**52),
    "uint64_t": (0, 2**52),
    "half": (-2048, 2048),
    "float": (-(2**24), 2**24),
    "double": (-(2**52), 2**52),
}


class RandomTypes:
    """Each method gives a Slang type, and a function that draws a Python value of it.

    That function also lists an expression for each leaf, with the number that it must have.
    """

    def __init__(self, seed, types):
        self.random, self.types, self.structs = random.Random(seed), types, []

    def any(self, depth):
        kinds = [self.scalar, self.vector, self.matrix, self.view, self.enum]
        return self.random.choice(kinds + [self.array, self.struct] * (3 * (depth > 0)))(depth)

    def scalar(self, _=0, name=None):
        name = name or self.random.choice(list(SCALARS))

        def draw(path, leaves):
            value = self.random.randint(*SCALARS[name])
            leaves.append((path, value))
            return bool(value) if name == "bool" else value

        return name, draw

    def _repeat(self, draw_item, count):
        return lambda path, leaves: [draw_item(f"{path}[{k}]", leaves) for k in range(count)]

    def vector(self, _):
        (name, draw), count = self.scalar(), self.random.randint(1, 4)
        return f"vector<{name}, {count}>", self._repeat(draw, count)

    def matrix(self, _):
        name, draw = self.scalar(
            name=self.random.choice(["half", "float", "double", "int", "uint", "bool"])
        )
        rows, columns = self.random.randint(2, 4), self.random.randint(2, 4)
        return f"matrix<{name}, {rows}, {columns}>", self._repeat(self._repeat(draw, columns), rows)

    def enum(self, _):
        def draw(path, leaves):
            leaves.append((f"int({path})", 7))
            return "Seven"

        return "Choice", draw

    def view(self, _):
        def draw(path, leaves):
            leaves.append((f"{path}[1]", self.random.randint(0, 999)))
            return self.types.Float(0, leaves[-1][1])

        return self.random.choice(["TensorView<float>", "DiffTensorView"]), draw

    def array(self, depth):
        (name, draw), count = self.any(depth - 1), self.random.randint(1, 3)
        return f"Array<{name}, {count}>", self._repeat(draw, count)

    def struct(self, depth):
        fields = {f"f{k}": self.any(depth - 1) for k in range(self.random.randint(1, 4))}
        members = " ".join(f"{type_} {field};" for field, (type_, _) in fields.items())
        self.structs.append(f"struct S{len(self.structs)} {{ {members} }};")

        def draw(path, leaves):
            return {field: item(f"{path}.{field}", leaves) for field, (_, item) in fields.items()}

        return f"S{len(self.structs) - 1}", draw


@pytest.mark.parametrize("seed", range(6))
def test_every_field_of_a_random_type_arrives(ad, seed):
    types, leaves = RandomTypes(seed, ad), []
    parameters = {f"p{k}": types.any(3) for k in range(6)}
    arguments = {name: draw(name, leaves) for name, (_, draw) in parameters.items()}
    declared = "".join(f"{type_} {name}, " for name, (type_, _) in parameters.items())
    body = "\n".join(f"y[{k}] = double({path});" for k, (path, _) in enumerate(leaves))
    module = slang2drjit.loadSource(
        f"enum Choice {{ Zero, Seven = 7 }}; {' '.join(types.structs)}\n"
        f"[CUDAKernel] void k({declared} TensorView<double> y) {{ {body} }}"
    )
    y = module.k(**arguments, y=dr.zeros(ad.Float64, len(leaves))).launchRaw(**ONE_THREAD)
    assert list(y) == [value for _, value in leaves]


@pytest.mark.parametrize("slang", ["float", "int16_t"])
def test_the_import_that_gpu_arrays_take(cpu, slang):
    """It does not depend on the device, so it can be checked with NumPy's arrays."""
    dtype = DTYPES[slang]
    whole = np.arange(24).astype(dtype.numpy).reshape(2, 3, 4)
    for array in (whole, whole[::-1, 1:, ::-2], whole.transpose(2, 0, 1), whole[:0]):
        flat, shape = foreign._import_from_device(array, dtype, cpu, "x")
        assert np.array_equal(flat.numpy().view(dtype.numpy).reshape(shape), array)


def test_a_strided_import_may_be_released_late(cpu):
    """Python's debug allocator overwrites what is freed, so a late read of that would crash."""
    program = """if True:
        import time, drjit as dr, numpy as np
        from slang2drjit.runtime.values import dtypes, foreign
        array = np.arange(1 << 19, dtype=np.float32)[::-2]
        for _ in range(50):
            flat, _ = foreign._import_from_device(array, dtypes.DTYPES["float"], dr.llvm, "x")
            time.sleep(0.001)
        assert np.array_equal(flat.numpy(), array)
    """
    environment = os.environ | {"PYTHONMALLOC": "debug"}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr
