"""Make Slang's messages speak of the user's source, in the user's words."""

import re

from ..expansion import COPY
from ..prepare import OVERLOAD_MARK
from ..sources import Snapshot, Unit, reveal_places
from ..tokens import line_of, tokenize

_MAX_LINES = 40
_OUR_NAMES = re.compile(r", ?S2DGradient<\w+>|\bS2D(?=[A-Z])|" + OVERLOAD_MARK + r"\d+\w*")
_OUR_SUFFIXES = re.compile(r"_s2d(?:(?:call|probe|keeper|asm|link)\d+|rule|[fbm]*)")
_QUOTE = re.compile(
    r"^(?P<place>(?: *--> )?(?P<path>\S.*?):(?P<line>\d+):\d+\b.*\n *\|\n *(?P=line) \| )"
    r"(?P<code>.*)"
    r"(?P<marks>(?:\n *\|.*)*)",
    re.M,
)
_HEADING = re.compile(r"^((?:fatal |internal )?(?:error|warning)\[\w+\]: .*)\n *--> (.*)$", re.M)
_IN_OUR_MACRO = re.compile(
    r"^command line: (error.*)\n.*\n1 \| DiffTensorView\n *\| \^+ (.*)", re.M
)
_NOT_OF_REALS = re.compile(r"\bDiffTensorView\s*<(?!\s*(?:half|float|double)\s*[,>])")
_INTERNAL = re.compile(r"\binternal error\b|error\[E9999\d\]")
_OTHER_STAGE = re.compile(
    r"^(?P<path>\S.*?):(?P<line>\d+):\d+: error\[E36100\].*\n(?:.*\|.*\n)*?"
    r".*?'(?P<name>[^']+)' requires capability '\{(?P<stage>fragment)?"
    r"(?:.*'s2d_\w+'|[^}\n]*\b(?:sm|GLSL|spirv)_\d).*",  # a long line is cut short
    re.M,
)
_ONLY_IN_PIXELS = re.compile(r"\b(?:(?:fwidth|dd[xy])(?:_coarse|_fine)?|clip)(?=\s*\()|\bdiscard\b")
_ONLY_IN_GRAPHICS = re.compile(
    r"\b(?:(?:In|De)crementCounter|WorkgroupCount|RayQuery|(?:RW)?Texture2DMS(?:Array)?)\b"
)
_FAR_MARK = re.compile(r"\| {200,}(?:\^+ )?")
_ADVERTS = ("For assistance, file an issue", "---'", "--'", "----'")


def tidy(output: str, unit: Unit) -> str:
    """Each message as `file:line:column: error...`, errors before warnings."""
    text = _HEADING.sub(r"\2: \1", _OUR_NAMES.sub("", reveal_places(output)))
    messages = re.split(r"\n(?=\S.*\b(?:error|warning)\[\w+\]: )", text)
    messages = list(map(_without_dump, dict.fromkeys(messages)))
    messages.sort(key=lambda message: "warning[" in message.partition("\n")[0])
    lines = [line for line in "\n".join(messages).splitlines() if not line.startswith(_ADVERTS)]
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = [f"... and {len(lines) - _MAX_LINES} more lines."]
    lines = [_FAR_MARK.sub("| ", line) for line in lines]  # or the words after it would be cut off
    tidied = "\n".join(line[:400] for line in lines if line)
    return f"{unit.path}: {tidied}" if tidied.startswith(("error", "fatal", "internal")) else tidied


def _without_dump(message: str) -> str:
    """An internal error may go on with pages of Slang's own IR."""
    if not _INTERNAL.search(message.partition("\n")[0]):
        return message
    kept = "\n".join(line[:200] for line in message.splitlines()[:4])
    return f"{kept}\nThis is a fault in Slang; writing the code another way usually avoids it."


def explain_stages(messages: str, files: Snapshot) -> str:
    """Slang compares the capabilities of the user's function with those of our entry point."""
    if not (found := _OTHER_STAGE.search(messages)):
        return messages
    path, line = found["path"], int(found["line"])
    suspects = _ONLY_IN_PIXELS if found["stage"] else _ONLY_IN_GRAPHICS
    uses = [
        (other, line_of(text, token.start), token.text)
        for other, text in files.items()
        if text
        for token in tokenize(text)
        if token.kind == "name" and suspects.match(text, token.start)
    ]
    if not uses:
        return (
            f"{path}:{line}: error: '{found['name']}' uses something that Slang has only for "
            "graphics pipelines, and not for CUDA. Work that value out, or pass it as an argument."
        )
    # Slang does not say which use it reached. The first in or after the function is the likeliest.
    path, line, word = min(uses, key=lambda use: (use[0] != path, use[1] < line))
    if not found["stage"]:
        return (
            f"{path}:{line}: error: '{found['name']}' uses something that Slang has only for "
            f"graphics pipelines, and not for CUDA, such as '{word}' here."
        )
    advice = (
        "Return early instead."
        if word in ("clip", "discard")
        else "Pass the pixel's footprint as an argument, or get the slope from fwd_diff."
    )
    return (
        f"{path}:{line}: error: '{found['name']}' cannot run, since '{word}' exists only in "
        f"fragment shaders. {advice}"
    )


def explain_textures(messages: str) -> str:
    """`messages` are from checking a module with our textures in place of Slang's."""
    first = re.split(r"\n(?![ \d]*\|)", messages)[0]
    return (
        "None of the module's textures can be passed, since it uses one in a way that "
        f"docs/resources.md does not list:\n{first}"
    )


def as_written(messages: str, files: Snapshot) -> str:
    """Slang quotes the line that it was shown, which may have code of ours in it."""

    def quote(found: re.Match[str]) -> str:
        lines = (files.get(COPY.sub("", found["path"])) or "").split("\n")
        written = "".join(lines[int(found["line"]) - 1 :][:1])[:400]
        if not written or (len(written.strip()) == len(found["code"].strip())):
            return found["place"] + (written or found["code"]) + found["marks"]
        return found["place"] + written + re.sub(r"\| *[-^]+", "|", found["marks"])

    return COPY.sub("", _OUR_SUFFIXES.sub("", _QUOTE.sub(quote, messages)))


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
