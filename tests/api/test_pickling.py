import copy
import os
import pickle
import shutil
import subprocess
import sys

import pytest
from support import THREAD

import slang2drjit
from slang2drjit.cli.main import main
from slang2drjit.pickling import restore_origin

FILES = {
    "app/model.slang": f"""
        import scale;
        enum Edge {{ Soft, Hard }}
        struct Lobe {{ float gain; Edge edge; float eval(float x) {{ return scale(x) * gain; }} }}
        struct Box<T> {{ T value; T get() {{ return value; }} }}
        namespace deep {{ T same<T>(T x) {{ return x; }} }}
        int offset() {{ __requirePrelude("#include \\"offset.h\\""); __intrinsic_asm "(OFFSET)"; }}
        [CUDAKernel] [Differentiable] void apply(DiffTensorView x, DiffTensorView y, no_diff Lobe lobe)
        {{ {THREAD} if (i < x.size(0)) y[i] = scale(x[i]) * lobe.gain + offset(); }}
        [DrJitEntryPoint] DiffTensorView run(DiffTensorView x, Lobe lobe)
        {{ var y = DrJitTensor<float>.emptyLike(x); __dispatch_kernel(apply)(x, y, lobe); return y; }}
        """,
    "app/offset.h": "#define OFFSET 100",
    "lib/scale.slang": "[Differentiable] float scale(float x) { return x * x * SCALE; }",
}
WORKER = """
import importlib, pickle, sys
import drjit as dr
module, kernel, lobe, box, same, run = (pickle.load(sys.stdin.buffer) for _ in range(6))
assert kernel is module.apply and type(lobe) is module.Lobe and lobe.edge is module.Edge.Hard
x = importlib.import_module(f"drjit.{sys.argv[1]}.ad").Float(1, 2)
dr.enable_grad(x)
y = run(x=x, lobe=lobe).autoLaunch()
dr.backward(dr.sum(y))
print(y, dr.grad(x), lobe.eval(x), same(x), box.get())
"""


@pytest.fixture
def module(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return slang2drjit.loadModule(
        tmp_path / "app/model.slang", includePaths=[tmp_path / "lib"], defines={"SCALE": 3}
    )


def in_new_process(program, things, *arguments, **environment):
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments],
        input=b"".join(map(pickle.dumps, things)),
        env=os.environ | environment,
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().strip()


def test_a_process_without_the_source_or_the_cache_builds_from_the_snapshot(
    module, ad, backend, tmp_path
):
    shutil.rmtree(tmp_path / "app")
    (tmp_path / "lib/scale.slang").write_text("an edit that must not be seen")
    lobe, box = module.Lobe(ad.Float(2), module.Edge.Hard), module["Box<float>"](ad.Float(5, 6))
    things = module, module.apply, lobe, box, module.deep["same<float>"], module.run
    printed = in_new_process(WORKER, things, backend, SLANG2DRJIT_CACHE_DIR=str(tmp_path / "new"))
    assert printed == "[106, 124] [12, 24] [6, 24] [1, 2] [5, 6]"


def test_within_one_process_things_stay_themselves(module):
    for thing in (module, module.deep, module.apply.bwd, module.Edge.Soft, module.Lobe.eval):
        assert pickle.loads(pickle.dumps(thing)) is thing
        assert copy.deepcopy(thing) is thing
    lobe = module.Lobe([1.0], 0)
    deep, shallow = copy.deepcopy(lobe), copy.copy(lobe)
    assert type(deep) is module.Lobe and deep.gain == lobe.gain and deep.gain is not lobe.gain
    assert shallow is not lobe and shallow.gain is lobe.gain


def test_a_bundle_travels_whole(cpu, tmp_path):
    (tmp_path / "a.slang").write_text("struct A { float x; float square() { return x * x; } }")
    assert main(["bundle", str(tmp_path / "a.slang"), "--target=cpu"]) == 0
    value = slang2drjit.loadBundle(tmp_path / "a.s2d").A(cpu.Float(3))
    (tmp_path / "a.s2d").unlink()
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).square())"
    assert in_new_process(program, [value], SLANG2DRJIT_STRICT_AOT="1") == "[9]"


def test_a_pickle_of_the_first_release_still_opens(cpu):
    """Spelled out by hand: the names and the data that those pickles hold."""
    from slang2drjit.pickling import restore_member, restore_origin, restore_struct

    unit = {"path": "/gone/a.slang", "text": None, "defines": (("K", "2"),), "include_paths": ()}
    unit |= {"slang_flags": (), "cuda_flags": (), "fast_math": False}
    files = {"/gone/a.slang": "struct A { float x; }\nfloat f(A a) { return a.x * K; }\n"}
    options = {"output_args": {}, "output_shapes": {}, "host_alloc": {}, "backend": None}
    origin = restore_origin(
        "0" * 32, {"unit": unit, "files": files}, options | {"bounds_check": "warn"}
    )
    value = restore_struct(
        origin,
        b'{"is":"Struct","name":"A","fields":[{"is":"Variable","name":"x","type":{"is":"Scalar",'
        b'"name":"float"},"no_diff":false,"direction":"in","has_default":false}],'
        b'"differentiable":false}',
    )
    value.x = cpu.Float(4)
    assert restore_member(origin, ("f",))(value)[0] == 8


def test_a_method_of_a_generic_struct(module, cpu):
    box = module["Box<float>"]
    assert list(box(cpu.Float(3)).get()) == [3]
    assert pickle.loads(pickle.dumps(box.get)) is box.get


@pytest.mark.parametrize("root", ["C:\\Users\\é\\", "\\\\server\\share\\", "/home/é/"])
def test_a_module_from_another_system_arrives(cpu, root):
    main, lib = f"{root}m.slang", f"{root}lib"
    files = {
        main: "import gain; float f(float x) { return GAIN * x; }\n",
        f"{lib}{root[-1]}gain.slang": "static const float GAIN = 3;\n",
    }
    code = {"unit": {"path": main, "include_paths": (lib,)}, "files": files}
    assert restore_origin(root, code, {}).module.f(cpu.Float(2))[0] == 6
