"""Make Slang's `static const` variables acceptable to CUDA, which runs no code to set one up.

Slang writes each row of a table as a variable of its own, and calls functions for halves and for
some vectors. So rows are written into their tables. What still needs a call becomes a local
variable of each function that reads it.
"""

import functools
import re
from collections.abc import Iterable

from ...frontend.cuda.syntax import Code
from ...frontend.tokens import Edit, apply_edits

_DECLARATION = re.compile(r"^__device__ ([^=(){};]*?)(\w+) = ([^;]*);", re.MULTILINE)
_QUALIFIERS = re.compile(r"\b(?:static|const) ")
_CAST = r"(?:u?int|u?int\d+_t|float|double|bool|u?longlong|u?short|u?char)\("
_CALL = re.compile(rf"\b(?!{_CAST})[A-Za-z_]\w*(?:<[^<>]*>)? ?\(")
_NAME = re.compile(r"\b[A-Za-z_]\w*")


def with_static_tables(text: str) -> str:
    # What precedes the first #line is the user's own CUDA.
    declared = {x[2]: x for x in _DECLARATION.finditer(text, max(text.find("#line"), 0))}
    if not any(_CALL.search(x[3]) or _named(x[3], declared) for x in declared.values()):
        return text

    def value(name: str) -> str:
        return " ".join(re.sub(r"(?m)^#line.*", "", declared[name][3]).split())

    def type_of(name: str) -> str:
        return _QUALIFIERS.sub("", declared[name][1])

    @functools.cache
    def literal(name: str) -> str | None:
        """Its value with no variable in it, unless that takes code."""
        own = value(name)
        rows = {x: literal(x) for x in _named(own, declared)}
        is_read = any(re.search(rf"&{x}\b|\b{x}\)*[.\[]", own) for x in rows)
        if _CALL.search(own) or is_read or None in rows.values():
            return None
        own = _NAME.sub(lambda found: rows.get(found[0]) or found[0], own)
        return type_of(name) + own if own.startswith("{") else f"({own})"

    def locals_for(names: Iterable[str], found: dict[str, str]) -> dict[str, str]:
        for name in names:
            if name not in found and literal(name) is None:
                locals_for(_named(value(name), declared), found)
                found[name] = f" {type_of(name)} {name} = {value(name)};"
        return found

    code, edits = Code(text), list[Edit]()
    for name, found in declared.items():
        if (own := literal(name)) is None or _named(found[3], declared):
            new = f"__device__ {found[1]}{name} = {own};" if own else ""
            edits.append((found.start(), found.end(), new))
    for body in (definition.body for definition in code.functions.values()):
        needed = locals_for(_named(text[body.start : body.end], declared), {})
        edits.append((body.start + 1, body.start + 1, "".join(needed.values())))
    return apply_edits(text, edits)


def _named(code: str, declared: dict[str, re.Match[str]]) -> list[str]:
    return [name for name in dict.fromkeys(_NAME.findall(code)) if name in declared]
