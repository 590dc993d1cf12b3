"""`slang2drjit view`: the preview of an export, in a window."""

import argparse
import contextlib
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import slangpy as spy

from ..build.export import DATA, LAYOUT
from ..build.export_folder import read_layout
from ..model.errors import ArgumentError, LaunchError
from ..targets.shaders.dialects import SLANG
from ..targets.shaders.layout import FORMAT
from ..targets.shaders.preview import ROLES
from .pipelines import Preview, Rasterizer, RayTracer

_HELP = """\
Drag or press the arrow keys to move; with Shift, or the right button, the light moves.
Scroll or press + and - to zoom. R resets, T turns ray tracing on and off, and Escape closes."""
_ARROWS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
_ZOOMS = {"equal": 1, "keypad_add": 1, "minus": -1, "keypad_subtract": -1}
_KEY_STEP = 0.04
_MOST_FAILURES = 1000  # in a row
_IDLE_SECONDS, _REPAINT_SECONDS = 0.01, 0.5


def run(arguments: argparse.Namespace) -> None:
    preview = _read(Path(arguments.folder))
    try:
        window = spy.Window(960, 720, preview.name)
        device = spy.Device(enable_hot_reload=False)
        if not device.has_feature(spy.Feature.surface):
            raise RuntimeError(f"{device.info.api_name} cannot draw in a window.")
        viewer = _Viewer(window, device, preview, not arguments.no_ray_tracing)
    except RuntimeError as error:
        raise LaunchError(
            f"The preview could not start: {_reason(error)}\n"
            "It needs a display, and a driver for Vulkan, Direct3D 12 or Metal. Otherwise, open "
            "index.html in a browser."
        ) from None
    print(
        f"Drawing on {device.info.adapter_name}, with {device.info.api_name}.\n{_HELP}", flush=True
    )
    with contextlib.closing(viewer):
        viewer.run()


def _reason(error: RuntimeError) -> str:
    return str(error).partition("Stack trace")[0].strip()


def _read(folder: Path) -> Preview:
    if (layout := read_layout(folder)) is None:
        raise ArgumentError(f"{folder} is not a folder that export wrote: it has no such {LAYOUT}.")
    if layout["format"] > FORMAT:
        raise ArgumentError(f"{folder} was exported by a newer slang2drjit. Upgrade to view it.")
    if not (kind := layout.get("preview")):
        raise ArgumentError(
            f"{folder} has no preview. Export it again, with preview= or --preview."
        )
    data, name, roles = (
        (folder / DATA).read_bytes(),
        layout["function"],
        layout.get("previewArguments"),
    )
    try:  # the names become code
        is_sound = (
            re.fullmatch(r"\w+", name, re.ASCII) and set(roles or [None]) <= ROLES[kind].keys()
        )
        is_sound = is_sound and len(data) == layout["data"]["size"]
    except (KeyError, TypeError):
        is_sound = False
    if not is_sound:
        raise ArgumentError(f"{folder} has a damaged {LAYOUT} or {DATA}. Export it again.")
    return Preview(kind, name, roles or [], (folder / SLANG.file).read_text("utf-8-sig"), data)


def _clamp(x: float, low: float, high: float) -> float:
    return min(max(x, low), high)


@dataclass
class _Controls:
    """As `camera.slang` takes them, and with the same limits as in the page."""

    orbit: tuple[float, float] = (0, 0)
    light: tuple[float, float] = (0, 0)
    zoom: float = 1

    def drag(self, x: float, y: float, is_flat: bool, moves_light: bool) -> None:
        if is_flat:
            self.orbit = self.orbit[0] + x / self.zoom, self.orbit[1] + y / self.zoom
        elif moves_light:
            self.light = self.light[0] + x, _clamp(self.light[1] + y, -0.25, 0.75)
        else:
            self.orbit = self.orbit[0] + x, _clamp(self.orbit[1] + y, -0.6, 0.4)

    def zoom_by(self, steps: float) -> None:
        self.zoom = _clamp(self.zoom * 2 ** _clamp(steps / 4, -8, 8), 0.25, 64)


class _Viewer:
    def __init__(self, window: Any, device: Any, preview: Preview, prefers_rays: bool) -> None:
        self._window, self._device, self._preview = window, device, preview
        self._surface = device.create_surface(window)
        # The shaders have applied the gamma already.
        formats = [
            x for x in self._surface.info.formats if x.name in ("bgra8_unorm", "rgba8_unorm")
        ]
        self._format = formats[0] if formats else self._surface.info.preferred_format
        self._pipelines: list[Rasterizer | RayTracer] = [Rasterizer(device, preview)]
        if preview.kind == "material" and device.has_feature(spy.Feature.ray_tracing):
            self._pipelines.insert(not prefers_rays, RayTracer(device, preview))
        self._controls, self._is_flat = _Controls(), preview.kind == "image"
        self._mouse: Any = None
        self._button: Any = None
        self._failures = 0
        window.on_mouse_event, window.on_keyboard_event = self._on_mouse, self._on_key

    def run(self) -> None:
        """The function may be slow, so it runs only when something has changed."""
        drawn, picture, shown_at = None, None, 0.0
        while not self._window.should_close():
            self._window.process_events()
            size, pipeline = (self._window.width, self._window.height), self._pipelines[0]
            state = pipeline, {"size": size, **vars(self._controls)}
            if all(size) and state != drawn:
                self._window.title = f"{self._preview.name} ({pipeline.title})"
                drawn, picture, shown_at = state, pipeline.draw(state[1]), 0
            # SlangPy does not say when a window has been uncovered.
            if all(size) and time.monotonic() - shown_at > _REPAINT_SECONDS:
                shown_at = time.monotonic() if self._show(picture) else 0
            time.sleep(_IDLE_SECONDS)

    def close(self) -> None:
        """A surface does not keep its window alive, though the driver's threads for it use that."""
        self._device.wait()
        self._surface.unconfigure()
        del self._surface

    def _show(self, picture: Any) -> bool:
        """It can fail at any step while the window is being resized."""
        try:
            self._present(picture)
        except RuntimeError as error:
            self._failures += 1
            if self._failures > _MOST_FAILURES:
                raise LaunchError(f"The window cannot be drawn: {_reason(error)}") from None
            self._device.wait()
            self._surface.unconfigure()
            return False
        self._failures = 0
        return True

    def _present(self, picture: Any) -> None:
        config, size = self._surface.config, (picture.width, picture.height)
        if not config or (config.width, config.height) != size:
            self._surface.configure(*size, format=self._format)
        if not (target := self._surface.acquire_next_image()):
            raise RuntimeError("it has no image to draw into.")
        encoder = self._device.create_command_encoder()
        encoder.blit(target, picture)
        self._device.submit_command_buffer(encoder.finish())
        self._surface.present()
        self._device.wait()

    def _on_mouse(self, event: Any) -> None:
        if event.is_scroll():
            self._controls.zoom_by(event.scroll.y)
        elif not event.is_move():
            self._button = event.button if event.is_button_down() else None
        elif self._button is not None:
            moved = (event.pos - self._mouse) / max(min(self._window.width, self._window.height), 1)
            moves_light = event.has_modifier(spy.KeyModifier.shift) or self._button.name == "right"
            self._controls.drag(moved.x, moved.y, self._is_flat, moves_light)
        self._mouse = spy.float2(event.pos)

    def _on_key(self, event: Any) -> None:
        key = event.key.name if event.is_key_press() or event.is_key_repeat() else ""
        if key in _ARROWS:
            x, y = (_KEY_STEP * x for x in _ARROWS[key])
            self._controls.drag(x, y, self._is_flat, event.has_modifier(spy.KeyModifier.shift))
        elif key in _ZOOMS:
            self._controls.zoom_by(_ZOOMS[key])
        elif key == "r":
            self._controls = _Controls()
        elif key == "t":
            self._pipelines.reverse()
        elif key == "escape":
            self._window.close()
