"""Run the programs of a Markdown page in the current folder: `python pages.py PAGE`.

Python blocks run in order and share their variables. A Slang block whose first line is
`// name.slang` is saved under that name beforehand; if the name comes again, the file is replaced
when that point of the page is reached.
"""

import re
import sys
import textwrap
import types
from pathlib import Path

_BLOCK = re.compile(r"^[ \t]*(`{3,})[ \t]*(\w*)[^\n`]*\n(.*?)^[ \t]*\1[ \t]*$", re.M | re.S)
_FILE_NAME = re.compile(r"// *(\S+\.slang) *\n")


def blocks(page):
    """(language, text, number of lines before the text) for each fenced block."""
    text = page.read_text(encoding="utf-8")
    return [
        (found[2], textwrap.dedent(found[3]), text.count("\n", 0, found.start(3)))
        for found in _BLOCK.finditer(text)
    ]


def has_programs(page):
    return any(language == "python" for language, _, _ in blocks(page))


def _save(language, text):
    if language == "slang" and (name := _FILE_NAME.match(text)):
        Path(name[1]).parent.mkdir(parents=True, exist_ok=True)
        Path(name[1]).write_text(text, encoding="utf-8")


def run(page):
    for language, text, _ in reversed(blocks(page)):
        _save(language, text)
    program = sys.modules["page"] = types.ModuleType("page")
    vars(program).update(__name__="__main__", __file__=str(Path("program.py").resolve()))
    for language, text, line in blocks(page):
        _save(language, text)
        if language == "python":
            # The padding makes a traceback point into the page.
            exec(compile("\n" * line + text, page, "exec", dont_inherit=True), vars(program))


if __name__ == "__main__":
    run(Path(sys.argv.pop()))
