"""Make Slang's messages speak of the user's source, in the user's words."""

import re

from ..prepare import OVERLOAD_MARK
from ..sources import Snapshot, Unit, reveal

_MAX_LINES = 120
_OUR_NAMES = re.compile(r", ?S2DGradient<\w+>|\bS2D(?=[A-Z])|" + OVERLOAD_MARK + r"\d+\w*")
_HEADING = re.compile(r"^((?:fatal |internal )?(?:error|warning)\[\w+\]: .*)\n *--> (.*)$", re.M)
_IN_OUR_MACRO = re.compile(
    r"^command line: (error.*)\n.*\n1 \| DiffTensorView\n *\| \^+ (.*)", re.M
)
_NOT_OF_REALS = re.compile(r"\bDiffTensorView\s*<(?!\s*(?:half|float|double)\s*[,>])")
_ADVERTS = ("For assistance, file an issue", "---'", "--'", "----'")


def tidy(output: str, unit: Unit) -> str:
    """Each message as `file:line:column: error...`, errors before warnings."""
    text = _HEADING.sub(r"\2: \1", _OUR_NAMES.sub("", reveal(output)))
    messages = re.split(r"\n(?=\S.*\b(?:error|warning)\[\w+\]: )", text)
    messages.sort(key=lambda message: "warning[" in message.partition("\n")[0])
    lines = [line for line in "\n".join(messages).splitlines() if not line.startswith(_ADVERTS)]
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = [f"... and {len(lines) - _MAX_LINES} more lines."]
    tidied = "\n".join(line[:400] for line in lines if line)
    return f"{unit.path}: {tidied}" if tidied.startswith(("error", "fatal", "internal")) else tidied


def place_views(messages: str, files: Snapshot) -> str:
    """`DiffTensorView` is a macro of ours, so Slang gives a bad element type no place."""
    places = (
        f"{path}:{text.count(chr(10), 0, found.start()) + 1}"
        for path, text in files.items()
        if text
        for found in _NOT_OF_REALS.finditer(text)
    )

    def placed(error: re.Match[str]) -> str:
        return (
            f"{next(places, next(iter(files)))}: {error[1]}\n  {error[2]}\n"
            "  A DiffTensorView holds half, float or double. Give vectors an axis of their own."
        )

    return _IN_OUR_MACRO.sub(placed, messages)
