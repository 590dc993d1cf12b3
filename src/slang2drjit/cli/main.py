"""Parse the command line, run one command, and turn any failure into a message."""

import argparse
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from ..model.errors import Error
from ..model.platforms import WINDOWS
from ..model.version import __version__
from .loading import add_load_options

# The cubin for sm_80 also serves sm_86 and sm_89, and the PTX serves any other recent GPU.
DEFAULT_TARGETS = "cpu,sm_75,sm_80,sm_90,sm_120,compute_90"
_MODES = ("primal", "forward", "backward")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="slang2drjit", description="Differentiable Slang code for Dr.Jit and Mitsuba."
    )
    parser.add_argument("--version", action="version", version=f"slang2drjit {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, file: str = "") -> Any:
        sentence = f"{purpose[0].upper()}{purpose[1:]}."
        found = commands.add_parser(name, help=purpose, description=sentence)
        if file:
            found.add_argument("file", metavar="FILE", help=file)
            add_load_options(found)
        return found.add_argument

    add = command("doctor", "check this machine by running a kernel, and print any fix")
    add("--backend", choices=("cuda", "llvm"), help="check only this one, and require it")

    add = command("inspect", "show what a module declares", "a .slang file or a bundle")
    add("--code", metavar="NAME", help="show the generated code of this kernel or function")
    add("--mode", choices=_MODES, default="primal", help="of which pass (default: primal)")
    add("--ir", action="store_true", help="with --code, show the compiler's IR instead")

    add = command("stubs", "write a .pyi file for a module", "a .slang file or a bundle")
    add("-o", "--output", metavar="PATH", help="default: NAME_slang.pyi, beside FILE")

    add = command("tune", "search for a kernel's fastest launch, and cache it", "a .slang file")
    add("kernel", metavar="KERNEL")
    add(
        "arguments",
        nargs="*",
        metavar="NAME=VALUE",
        help="for a view, a .npy file or a shape such as 512x512; otherwise JSON",
    )
    add("--total-size", "--totalSize", metavar="N[xN[xN]]", help="as for autoLaunch")
    add("--backward", action="store_true", help="track each DiffTensorView, and time both passes")

    add = command("bundle", "build one file that runs with no compiler", "a .slang file")
    add("-o", "--output", metavar="PATH", help="default: NAME.s2d, beside FILE")
    add(
        "--target",
        action="append",
        metavar="LIST",
        help=f"any of cpu, sm_NN and compute_NN, with commas (default: {DEFAULT_TARGETS})",
    )
    add(
        "--instantiate",
        action="append",
        default=[],
        metavar="NAME",
        help='a generic to build, such as "blend<float, 3>" or "blend(float3, float3)"',
    )

    add = command("export", "write a function as shaders for other programs", "a .slang file")
    add("function", metavar="FUNCTION", help="such as shade, Material.eval or 'blend<float>'")
    add("-o", "--output", metavar="FOLDER", required=True)
    add("--values", metavar="FILE.npz", help="the fields and arguments to store, by name")
    add(
        "--target",
        action="append",
        metavar="LIST",
        help="any of wgsl, spirv, hlsl, msl and glsl, with commas (default: all)",
    )
    add("--preview", choices=("image", "material", "surface"), help="also write index.html")

    add = command("view", "show the preview of an exported function in a window")
    add("folder", metavar="FOLDER")
    add("--no-ray-tracing", action="store_true", help="start with the render pipeline")

    add = command("patch-llvm", "on Windows, make a copy of LLVM that Dr.Jit does not crash with")
    add("dll", nargs="?", metavar="DLL", help="default: DRJIT_LIBLLVM_PATH, or the installed one")
    add("-o", "--output", metavar="PATH", help="default: in your application data")

    add = command("cache", "show or clear the cache of built code")
    add("action", choices=("info", "clear"), nargs="?", default="info")
    return parser


def main(words: Sequence[str] | None = None) -> int:
    if WINDOWS and isinstance(sys.stdout, io.TextIOWrapper):  # whose pipes take only one code page
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = make_parser()
    arguments, rest = parser.parse_known_args(words)
    # Before Python 3.12, argparse does not collect positional arguments that follow an option.
    if arguments.command == "tune" and not any(word.startswith("-") for word in rest):
        arguments.arguments += rest
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    module = arguments.command.replace("-", "_")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            status = importlib.import_module(f".{module}", __package__).run(arguments)
        sys.stdout.flush()
        return status or 0
    except KeyboardInterrupt:
        print("slang2drjit: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as with `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (Error, OSError) as error:
        _say("error", error)
    except Exception as error:
        if getattr(arguments, "verbose", False):
            raise
        _say("error", f"{error!r}\n`slang2drjit doctor` checks the installation.")
    return 1


def _say(level: str, message: object) -> None:
    print(f"slang2drjit: {level}: {message}", file=sys.stderr)
