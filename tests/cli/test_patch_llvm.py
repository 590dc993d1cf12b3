"""`patch-llvm`. The windows lane names an LLVM that is not patched, and runs on a patched copy."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from slang2drjit.cli.main import main
from slang2drjit.model.platforms import WINDOWS

STOCK = os.environ.get("SLANG2DRJIT_TEST_STOCK_LLVM", "")
PROGRAM = """
import slang2drjit
from drjit.llvm import Float
print(slang2drjit.loadSource("float f(float x) { return 1.5 * x; }").f(Float(2, 4)))
"""


def call_with(dll):
    environment = {**os.environ, "DRJIT_LIBLLVM_PATH": str(dll)}
    command = [sys.executable, "-c", PROGRAM]
    return subprocess.run(command, env=environment, input="", capture_output=True, text=True)


@pytest.mark.skipif(not STOCK, reason="needs the windows lane")
def test_a_stock_llvm_is_refused_and_its_copy_works(tmp_path, capsys):
    assert "run: slang2drjit patch-llvm" in call_with(STOCK).stderr
    copy = tmp_path / "José 日本" / "copy.dll"
    assert main(["patch-llvm", STOCK, "-o", str(copy)]) == 0
    assert f'setx DRJIT_LIBLLVM_PATH "{copy}"' in capsys.readouterr().out
    assert call_with(copy).stdout.strip() == "[3, 6]"
    assert main(["patch-llvm", str(copy), "-o", str(copy)]) == 0
    assert main(["patch-llvm", STOCK, "-o", STOCK]) == 1
    assert "would be overwritten" in capsys.readouterr().err


def test_what_cannot_be_patched_is_an_error_and_nothing_is_written(tmp_path, capsys):
    (tmp_path / "text.dll").write_text("x86_64-pc-windows-msvc")
    for dll, message in (
        (tmp_path / "missing.dll", "winget install"),
        (tmp_path / "text.dll", "not a 64-bit DLL"),
        (Path(sys.base_prefix, "python3.dll"), "not LLVM's library"),
    ):
        assert main(["patch-llvm", str(dll), "-o", str(tmp_path / "copy.dll")]) == 1
        assert (message if WINDOWS else "Only Windows") in capsys.readouterr().err
    assert not (tmp_path / "copy.dll").exists()
