"""Run an export's `main` with other people's compilers and drivers, knowing only its folder."""

import functools
import json
import subprocess

import numpy as np

SPARE = 3  # rows of the outputs that have no input, and must stay as they are
UNTOUCHED = 0xABCDABCD


def layout_of(folder):
    return json.loads((folder / "layout.json").read_text())


def _places(side):
    for field in side["fields"]:
        first, dtype = field["offset"] // 4, f"{field['scalar'][0]}4"
        yield field, slice(first, first + int(np.prod(field["shape"]))), dtype


def run(dispatch, folder, inputs):
    """`inputs` has an array for each field of a row, with the rows last, and so has the result."""
    layout, count = layout_of(folder), np.shape(next(iter(inputs.values()), [0]))[-1]
    rows = np.zeros((count, max(layout["inputs"]["stride"] // 4, 1)), np.uint32)
    for field, place, dtype in _places(layout["inputs"]):
        rows[:, place] = (
            np.asarray(inputs[field["name"]], dtype).view(np.uint32).reshape(-1, count).T
        )
    spare = SPARE * bool(inputs)
    blank = np.full((count + spare, layout["outputs"]["stride"] // 4), UNTOUCHED, np.uint32)
    buffers = (folder / "data.bin").read_bytes(), rows.tobytes(), blank.tobytes()
    written = dispatch(folder, buffers, (count + spare) // 64 + 1)
    words = np.frombuffer(written, np.uint32).reshape(blank.shape)
    assert np.all(words[count:] == UNTOUCHED)
    return {
        field["name"]: words[:count, place].T.copy().view(dtype).reshape(*field["shape"], count)
        for field, place, dtype in _places(layout["outputs"])
    }


@functools.cache
def wgpu_device():
    import wgpu

    return wgpu.gpu.request_adapter_sync().request_device_sync()


def wgsl_in_wgpu(folder, buffers, groups):
    device, code = wgpu_device(), (folder / "shader.wgsl").read_text()
    stage = {"module": device.create_shader_module(code=code), "entry_point": "main"}
    pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
    made = [device.create_buffer_with_data(data=x, usage="STORAGE|COPY_SRC") for x in buffers]
    entries = [{"binding": k, "resource": {"buffer": x}} for k, x in enumerate(made)]
    group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
    encoder = device.create_command_encoder()
    computing = encoder.begin_compute_pass()
    computing.set_pipeline(pipeline)
    computing.set_bind_group(0, group)
    computing.dispatch_workgroups(groups)
    computing.end()
    device.queue.submit([encoder.finish()])
    return bytes(device.queue.read_buffer(made[-1]))


_IN_THE_BROWSER = """async ([code, buffers, groups]) => {
  const device = await (await navigator.gpu.requestAdapter()).requestDevice();
  const module = device.createShaderModule({ code });
  const { messages } = await module.getCompilationInfo();
  if (messages.length) throw new Error(messages.map((x) => `${x.lineNum}: ${x.message}`).join());
  const pipeline = await device.createComputePipelineAsync({ layout: "auto", compute: { module } });
  const { STORAGE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
  const made = buffers.map((hex) => {
    const buffer = device.createBuffer({ size: hex.length / 2, usage: STORAGE | COPY_SRC | COPY_DST });
    device.queue.writeBuffer(buffer, 0, Uint8Array.fromHex(hex));
    return buffer;
  });
  const entries = made.map((buffer, binding) => ({ binding, resource: { buffer } }));
  const encoder = device.createCommandEncoder(), pass = encoder.beginComputePass();
  pass.setPipeline(pipeline);
  pass.setBindGroup(0, device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
  pass.dispatchWorkgroups(groups);
  pass.end();
  const copy = device.createBuffer({ size: made[2].size, usage: COPY_DST | MAP_READ });
  encoder.copyBufferToBuffer(made[2], 0, copy, 0, copy.size);
  device.queue.submit([encoder.finish()]);
  await copy.mapAsync(GPUMapMode.READ);
  return new Uint8Array(copy.getMappedRange()).toHex();
}"""


def wgsl_in_a_browser(page, folder, buffers, groups):
    arguments = [(folder / "shader.wgsl").read_text(), [x.hex() for x in buffers], groups]
    return bytes.fromhex(page.evaluate(_IN_THE_BROWSER, arguments))


def call(*words):
    done = subprocess.run(words, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


def _on_vulkan(path, buffers, groups):
    from export.vulkan_compute import dispatch

    call("spirv-val", "--target-env", "vulkan1.1", path)
    return dispatch(path.read_bytes(), buffers, groups)


def spirv_on_vulkan(folder, buffers, groups):
    return _on_vulkan(folder / "shader.spv", buffers, groups)


def glsl_through_glslang(folder, buffers, groups):
    call("glslang", "-V", "-S", "comp", folder / "shader.glsl", "-o", folder / "glsl.spv")
    return _on_vulkan(folder / "glsl.spv", buffers, groups)


def hlsl_through_glslang(folder, buffers, groups):
    call(
        "glslang",
        "-V",
        "-D",
        "-S",
        "comp",
        "-e",
        "main",
        folder / "shader.hlsl",
        "-o",
        folder / "hlsl.spv",
    )
    return _on_vulkan(folder / "hlsl.spv", buffers, groups)


def hlsl_through_dxc(folder, buffers, groups):
    """It is compiled for Direct3D too, where nothing here could run it."""
    words = "dxc", "-T", "cs_6_0", "-WX", folder / "shader.hlsl", "-Fo"
    call(*words, folder / "hlsl.dxil")
    call(*words, folder / "hlsl.spv", "-spirv")
    return _on_vulkan(folder / "hlsl.spv", buffers, groups)
