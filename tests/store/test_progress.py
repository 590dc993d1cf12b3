"""A slow build says so, but only where someone is watching."""

import io
import os
import re
import sys

import pytest

import slang2drjit
from slang2drjit.build.store import progress


@pytest.fixture
def build(cpu, monkeypatch, tmp_path):
    def run(quiet_seconds, stream):
        module = slang2drjit.loadSource(f"float f(float x) {{ return x; }} // {tmp_path}", "slow")
        with monkeypatch.context() as patch:
            patch.setattr(progress, "QUIET_SECONDS", quiet_seconds)
            patch.setattr(sys, "stderr", stream)
            assert module.f(cpu.Float(2))[0] == 2

    return run


@pytest.mark.posix("pseudo-terminals")
@pytest.mark.parametrize("is_slow", [True, False])
def test_on_a_terminal(build, is_slow):
    screen, terminal = os.openpty()
    with open(screen, "rb", 0) as shown, open(terminal, "w") as stream:
        build(0 if is_slow else 600, stream)
        print("end", file=stream, flush=True)
        text = ""
        while not text.endswith("end\r\n"):
            text += shown.read(4096).decode()
    subject = r"'f' \(slow.slang:1\)"
    said = rf"slang2drjit: building {subject}.*\nslang2drjit: built {subject} in \d+ s.\r\n"
    assert re.fullmatch(f"{said * is_slow}end\r\n", text)


def test_not_in_a_log(build):
    build(0, log := io.StringIO())
    assert log.getvalue() == ""
