"""The page, opened from its file in Chromium and used as a person would use it."""

import io

import numpy as np
import pytest
from export import scenes
from export.scenes import SOURCE, View, stripes
from PIL import Image
from support import load

import slang2drjit

pytestmark = pytest.mark.export

SIZE = (640, 200)  # wide enough for the panel to start open
KEEP_DEVICES = """const request = GPUAdapter.prototype.requestDevice;
window.devices = [];
GPUAdapter.prototype.requestDevice = async function () { return devices[devices.length] = await request.call(this); };"""


@pytest.fixture
def visit(browser):
    context, problems = (
        browser.new_context(viewport={"width": SIZE[0], "height": SIZE[1]}, offline=True),
        [],
    )

    def visit(folder, script=""):
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("request", lambda x: x.url.endswith("index.html") or problems.append(x.url))
        page.add_init_script(script)
        page.goto((folder / "index.html").as_uri())
        return page

    yield visit
    context.close()
    assert not problems


def assert_shows(page, expected):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    page.wait_for_selector("canvas[aria-busy=false], #message:not(:empty)", timeout=120_000)
    assert not page.inner_text("#message")
    picture = Image.open(
        io.BytesIO(page.screenshot(style="details { display: none }", timeout=120_000))
    )
    assert scenes.error(picture, expected) <= 2


def drag(page, x, y, button="left"):
    page.mouse.move(400, 100)
    page.mouse.down(button=button)
    page.mouse.move(400 + x, 100 + y)
    page.mouse.up(button=button)


def test_a_material_follows_the_mouse_the_sliders_and_a_resize(cpu, visit, tmp_path):
    slang2drjit.export(stripes().eval, tmp_path, preview="material")
    page, view = visit(tmp_path, KEEP_DEVICES), View(SIZE)
    assert_shows(page, scenes.material(cpu, stripes().eval, view))
    assert page.title() == "Stripes.eval"
    assert page.locator("label span").all_inner_texts() == [
        "tint.x",
        "tint.y",
        "tint.z",
        "gloss",
        "count",
        "lit",
    ]

    drag(page, 60, 20)
    drag(page, 80, -10, "right")
    page.mouse.wheel(0, -250)
    view = View(SIZE, orbit=(0.3, 0.1), light=(0.4, -0.05), zoom=2**0.5)
    assert_shows(page, scenes.material(cpu, stripes().eval, view))

    page.get_by_role("slider", name="tint.z").click()
    page.get_by_role("slider", name="count").press("ArrowRight")
    blue = float(page.get_by_role("slider", name="tint.z").input_value())
    assert 0.45 < blue < 0.55
    changed = stripes(tint=(0.8, 0.4, blue), count=4)
    assert_shows(page, scenes.material(cpu, changed.eval, view))

    view.size = (300, 340)
    page.set_viewport_size({"width": 300, "height": 340})
    assert_shows(page, scenes.material(cpu, changed.eval, view))

    page.evaluate("devices[0].destroy()")
    page.wait_for_function("devices.length == 2")
    assert_shows(page, scenes.material(cpu, changed.eval, view))

    page.get_by_role("button", name="Reset").click()
    assert_shows(page, scenes.material(cpu, stripes().eval, View(view.size)))


def test_an_image_is_moved_by_dragging(cpu, visit, tmp_path):
    colours = cpu.Texture2f(cpu.TensorXf(np.random.default_rng(0).random((3, 4, 3))))
    plaid, fixed = load(SOURCE).plaid, {"gain": 1.2, "colours": colours, "sampler": colours}
    slang2drjit.export(plaid, tmp_path, preview="image", **fixed)
    page = visit(tmp_path)
    drag(page, 50, -30)
    assert_shows(page, scenes.image(cpu, plaid, View(SIZE, orbit=(0.25, -0.15)), **fixed))


def test_a_surface(cpu, visit, tmp_path):
    pebble = load(SOURCE).pebble
    slang2drjit.export(pebble, tmp_path, preview="surface", radius=0.6)
    page, view = visit(tmp_path), View(SIZE, orbit=(-0.2, 0))
    drag(page, -40, 0)
    assert_shows(
        page, scenes.convex_surface(cpu, pebble, slang2drjit.grad(pebble, "p"), view, radius=0.6)
    )


def test_names_stay_text_and_a_browser_without_webgpu_is_told(visit, tmp_path):
    module = slang2drjit.loadSource(
        "float3 größe(float2 uv, float 色) { return 色; }", "<!--<script>"
    )
    slang2drjit.export(module.größe, tmp_path / "a #b é", preview="image", 色=0.5)
    page = visit(tmp_path / "a #b é", "delete Navigator.prototype.gpu")
    assert "needs WebGPU" in page.wait_for_selector("#message:not(:empty)").inner_text()
    assert (page.title(), page.inner_text("label span")) == ("größe", "色")
