"""Make Slang's messages speak of the user's source, in the user's words."""

import re

from ..prepare import OVERLOAD_MARK
from ..sources import Unit, reveal

_MAX_LINES = 120
_OUR_NAMES = re.compile(r", ?S2DGradient<\w+>|\bS2D(?=[A-Z])|" + OVERLOAD_MARK + r"\d+\w*")
_HEADING = re.compile(r"^((?:fatal |internal )?(?:error|warning)\[\w+\]: .*)\n *--> (.*)$", re.M)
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
