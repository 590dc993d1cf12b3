const find = (selector) => document.querySelector(selector);
const contents = JSON.parse(find("#contents").textContent);
const canvas = find("canvas");
const bytes = decoded(contents.data);
const isFlat = contents.kind === "image";
const MOST_LOSSES = 5; // of the device, within a minute

let controls, gpu, isDrawing, isStale;
let losses = [];

function decoded(base64) {
  const text = atob(base64);
  const result = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) result[i] = text.charCodeAt(i);
  return result;
}

function say(text) {
  find("#message").textContent = text;
}

async function start() {
  const adapter = await navigator.gpu?.requestAdapter();
  if (!adapter && losses.length) return restart("No GPU is available.");
  if (!adapter) {
    return say("This preview needs WebGPU, which this browser lacks or has turned off. " +
      "Open it in a recent Chrome, Edge, Firefox or Safari, or run `slang2drjit view` on its folder.");
  }
  const device = await adapter.requestDevice();
  device.lost.then((info) => restart(info.message));
  device.onuncapturederror = (event) => say(`WebGPU reports an error:\n${event.error.message}`);
  const context = canvas.getContext("webgpu");
  const format = navigator.gpu.getPreferredCanvasFormat();
  context.configure({ device, format });

  const buffer = (size, usage) => device.createBuffer({ size, usage: usage | GPUBufferUsage.COPY_DST });
  const data = buffer(bytes.length, GPUBufferUsage.STORAGE);
  const uniforms = buffer(32, GPUBufferUsage.UNIFORM);
  const bound = [[0, "read-only-storage", data], [3, "uniform", uniforms]];
  const layout = device.createBindGroupLayout({
    entries: bound.map(([binding, type]) => ({ binding, visibility: GPUShaderStage.FRAGMENT, buffer: { type } })),
  });
  const group = device.createBindGroup({
    layout,
    entries: bound.map(([binding, , buffer]) => ({ binding, resource: { buffer } })),
  });
  const module = device.createShaderModule({ code: contents.code });
  const pipeline = await device.createRenderPipelineAsync({
    layout: device.createPipelineLayout({ bindGroupLayouts: [layout] }),
    vertex: { module, entryPoint: "corner" },
    fragment: { module, entryPoint: "colour", targets: [{ format }] },
  });
  device.queue.writeBuffer(data, 0, bytes);
  gpu = { device, context, data, uniforms, group, pipeline };
  say("");
  redraw();
}

function tryToStart() {
  start().catch((error) => say(`The preview could not start:\n${error.message}`));
}

function restart(reason) {
  gpu = undefined;
  canvas.ariaBusy = true;
  losses = [...losses.filter((time) => Date.now() - time < 60e3), Date.now()];
  if (losses.length > MOST_LOSSES) return say(`The GPU keeps stopping. Reload to try again.\n${reason}`);
  setTimeout(tryToStart, 300 * losses.length);
}

// One frame at a time, so that a slow function does not build up a queue.
async function redraw() {
  canvas.ariaBusy = isStale = true;
  if (isDrawing) return;
  isDrawing = true;
  while (isStale && gpu) {
    await new Promise(requestAnimationFrame);
    isStale = false;
    // It fails only if the device is lost, which `restart` hears of too.
    if (gpu) await draw(gpu).catch(() => {});
  }
  isDrawing = false;
  canvas.ariaBusy = !gpu;
}

async function draw({ device, context, uniforms, group, pipeline }) {
  const sides = [canvas.clientWidth, canvas.clientHeight];
  const scale = Math.min(devicePixelRatio, device.limits.maxTextureDimension2D / Math.max(...sides));
  const size = sides.map((side) => Math.max(1, Math.round(side * scale)));
  [canvas.width, canvas.height] = size;
  const { orbit, light, zoom } = controls;
  device.queue.writeBuffer(uniforms, 0, new Float32Array([...size, ...orbit, ...light, zoom]));
  const encoder = device.createCommandEncoder();
  const view = context.getCurrentTexture().createView();
  const pass = encoder.beginRenderPass({ colorAttachments: [{ view, loadOp: "clear", storeOp: "store" }] });
  pass.setPipeline(pipeline);
  pass.setBindGroup(0, group);
  pass.draw(3);
  pass.end();
  device.queue.submit([encoder.finish()]);
  await device.queue.onSubmittedWorkDone();
}

// Returns what puts it back to the stored value.
function addSlider({ name, scalar, offset }) {
  const type = { f32: Float32Array, i32: Int32Array }[scalar] ?? Uint32Array;
  const cell = new type(bytes.buffer, offset, 1);
  const stored = cell[0];
  const [label, text, output, input] = ["label", "span", "output", "input"].map((tag) => document.createElement(tag));
  const isReal = scalar === "f32";
  const reach = isReal ? (Math.abs(stored) < 1 ? 1 : 2 * Math.abs(stored)) : Math.max(8, 2 * Math.abs(stored));
  const largest = { bool: 1, i32: 2 ** 31 - 1, u32: 2 ** 32 - 1 }[scalar] ?? Infinity;
  const max = Math.min(reach, largest);
  Object.assign(input, { type: "range", name, min: stored < 0 ? -max : 0, max, step: isReal ? "any" : 1 });
  input.ariaLabel = text.textContent = name;
  label.append(text, output, input);
  find("#sliders").append(label);

  function set(value) {
    input.value = cell[0] = value;
    output.value = isReal ? Number(cell[0].toPrecision(3)) : cell[0];
    gpu?.device.queue.writeBuffer(gpu.data, offset, cell);
    redraw();
  }
  input.oninput = () => set(input.valueAsNumber);
  return () => set(stored);
}

const clamp = (x, low, high) => Math.min(Math.max(x, low), high);

// These limits keep the camera and the light from passing over a pole. The window has the same.
function drag(x, y, movesLight) {
  const { orbit, light, zoom } = controls;
  if (isFlat) controls.orbit = [orbit[0] + x / zoom, orbit[1] + y / zoom];
  else if (movesLight) controls.light = [light[0] + x, clamp(light[1] + y, -0.25, 0.75)];
  else controls.orbit = [orbit[0] + x, clamp(orbit[1] + y, -0.6, 0.4)];
  redraw();
}

function zoomBy(factor) {
  controls.zoom = clamp(controls.zoom * factor, 0.25, 64);
  redraw();
}

const pointers = new Map();
canvas.onpointerdown = (event) => {
  canvas.setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, event);
};
canvas.onpointerup = canvas.onpointercancel = (event) => pointers.delete(event.pointerId);
canvas.onpointermove = (event) => {
  const last = pointers.get(event.pointerId);
  if (!last) return;
  pointers.set(event.pointerId, event);
  const other = [...pointers.values()].find((pointer) => pointer !== event);
  const apart = (pointer) => Math.hypot(pointer.x - other.x, pointer.y - other.y) + 1;
  if (other) return zoomBy(apart(event) / apart(last));
  const side = Math.min(canvas.clientWidth, canvas.clientHeight);
  drag((event.x - last.x) / side, (event.y - last.y) / side, event.shiftKey || event.buttons & 2);
};
canvas.oncontextmenu = (event) => event.preventDefault();
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoomBy(2 ** (-event.deltaY / 500));
}, { passive: false });

const resets = contents.sliders.map(addSlider);
function reset() {
  controls = { orbit: [0, 0], light: [0, 0], zoom: 1 };
  resets.forEach((restore) => restore());
  redraw();
}

document.title = find("summary").textContent = contents.title;
find("#help").textContent = isFlat
  ? "Drag to move, and scroll to zoom."
  : "Drag to orbit, and scroll to zoom. Hold Shift or the right button to drag the light.";
find("button").onclick = reset;
find("details").open = innerWidth > 600;
new ResizeObserver(redraw).observe(canvas);
reset();
tryToStart();
