"""`slang2drjit view` on a virtual screen, driven by mouse and keys."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from export import scenes
from export.scenes import FORMAT_1, View, stripes
from PIL import ImageGrab

import slang2drjit

pytestmark = pytest.mark.export

PATIENCE = 180  # seconds
VIEW_THEN_WAIT = """
import signal
from slang2drjit.cli.main import main
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
print("status", main(), flush=True)
input()
"""


@contextlib.contextmanager
def running(*words, **options):
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def display():
    with running("Xvfb", "-displayfd", "1", "-screen", "0", "1000x800x24", "-noreset") as server:
        yield f":{server.stdout.readline().strip()}"


class Window:
    def __init__(self, display, process):
        self.display, self.process = display, process
        assert "Drawing on" in process.stdout.readline()
        self.number = self.do("search", "--sync", "--name", "s2d_").strip()
        self.do("windowmove", self.number, 0, 0, "mousemove", 100, 100)

    def do(self, *words):
        command, environment = ["xdotool", *map(str, words)], os.environ | {"DISPLAY": self.display}
        return subprocess.check_output(command, env=environment, text=True, timeout=PATIENCE)

    def resize(self, size):
        self.do("windowsize", self.number, *size)

    def drag(self, x, y, button=1):
        self.do(
            "mousemove",
            100,
            100,
            "mousedown",
            button,
            "mousemove",
            100 + x,
            100 + y,
            "mouseup",
            button,
        )

    def assert_shows(self, expected):
        end, (height, width, _) = time.monotonic() + PATIENCE, expected.shape
        while (
            error := scenes.error(
                ImageGrab.grab((0, 0, width, height), xdisplay=self.display), expected
            )
        ) > 2:
            assert self.process.poll() is None and time.monotonic() < end, f"off by {error}"
            time.sleep(0.2)


@contextlib.contextmanager
def viewing(display, *words):
    command = sys.executable, "-m", "slang2drjit", "view", *words
    with running(*command, env=os.environ | {"DISPLAY": display}) as process:
        yield (window := Window(display, process))
        window.do("key", "Escape")
        assert process.wait(PATIENCE) == 0


def test_both_pipelines_follow_the_mouse_the_keys_and_a_resize(cpu, display, tmp_path):
    material, view = stripes(gloss=5.0).eval, View((320, 200))
    slang2drjit.export(material, tmp_path / "a b é", preview="material", targets=())
    with viewing(display, tmp_path / "a b é") as window:
        window.resize(view.size)
        window.assert_shows(scenes.material(cpu, material, view, shadows=True))
        window.drag(60, 20)
        window.drag(-40, 20, button=3)
        window.do("click", 4, "key", "Left", "shift+Down")
        view = View(view.size, orbit=(0.26, 0.1), light=(-0.2, 0.14), zoom=2**0.25)
        window.assert_shows(shaded := scenes.material(cpu, material, view, shadows=True))
        assert "ray-tracing" in window.do("getwindowname", window.number)

        window.do("key", "t")
        window.assert_shows(plain := scenes.material(cpu, material, view))
        assert (plain - shaded > 0.05).mean() > 0.02
        window.do("key", "r", "minus")
        window.resize((210, 260))
        window.assert_shows(scenes.material(cpu, material, View((210, 260), zoom=2**-0.25)))


def test_a_folder_of_the_first_format_still_opens(cpu, display):
    with viewing(display, FORMAT_1, "--no-ray-tracing") as window:
        for side in range(260, 199, -1):  # as when a corner is dragged
            window.resize((side, side))
        window.assert_shows(scenes.material(cpu, stripes().eval, View((200, 200))))


def threads_of_the_swapchain(process):
    names = (x.read_text() for x in Path(f"/proc/{process.pid}/task").glob("*/comm"))
    return [name for name in names if name.startswith("WSI")]


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_the_driver_lets_go_of_the_window_before_it_is_destroyed(cpu, display, is_interrupted):
    command = sys.executable, "-c", VIEW_THEN_WAIT, "view", FORMAT_1, "--no-ray-tracing"
    with running(*command, env=os.environ | {"DISPLAY": display}, stdin=subprocess.PIPE) as process:
        (window := Window(display, process)).resize((200, 200))
        window.assert_shows(scenes.material(cpu, stripes().eval, View((200, 200))))
        assert threads_of_the_swapchain(process)
        process.send_signal(signal.SIGINT) if is_interrupted else window.do("key", "Escape")
        assert f"status {130 * is_interrupted}\n" in process.stdout
        assert not threads_of_the_swapchain(process)
        process.communicate("\n", PATIENCE)
        assert process.returncode == 0


def test_without_a_display_there_is_a_message():
    environment = {name: x for name, x in os.environ.items() if "DISPLAY" not in name}
    command = sys.executable, "-m", "slang2drjit", "view", FORMAT_1
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 1 and "It needs a display" in done.stderr
