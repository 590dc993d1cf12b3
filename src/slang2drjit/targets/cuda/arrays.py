"""Find where generated code indexes a local array with a number that could be out of range."""

import re
from typing import NamedTuple

from ...frontend.cuda.expressions import Node
from ...frontend.cuda.syntax import Code, Definition
from ...frontend.tokens import Edit, apply_edits, match_brackets, tokenize
from .flow import SHAPE_MEMBERS
from .pointers import COMPONENT_ADDRESS

_CONSTANT = re.compile(r"\(*(?:\w+\()?\d+[uUlL]*\)*")
_COMPONENTS = {
    "_slang_vector_get_element": "component",
    COMPONENT_ADDRESS: "component_address",
}


class Access(NamedTuple):
    """A whole chain such as `a[i].b[j]`, which must be skipped if any of its indices is bad."""

    use: str  # READ, ADDRESS (it starts with &), OBJECT (of a method), WRITE; or of a vector
    chain: Node
    subscripts: list[Node]  # innermost first


def subscript_rows(text: str) -> str:
    """Slang finds a row of a matrix as `m->rows + (i)`. As `&m->rows[i]`, it is checked too."""
    if "->rows + (" not in text:
        return text
    tokens = tokenize(text)
    words, closers = [token.text for token in tokens], match_brackets(tokens)
    openers = {closer: opener for opener, closer in closers.items()}
    edits: list[Edit] = []
    for arrow in (i for i, word in enumerate(words) if word == "->"):
        if words[arrow + 1 : arrow + 4] != ["rows", "+", "("]:
            continue
        opening, closing = tokens[arrow + 3], tokens[closers[arrow + 3]]
        first = openers.get(arrow - 1, arrow - 1)
        while words[first - 1] in ("->", ".") or words[first] == "[":
            first -= 1 if words[first] == "[" else 2
            first = openers.get(first, first)
        edits.append((tokens[first].start, tokens[first].start, "(&"))
        edits += (tokens[arrow + 1].end, opening.end, "["), (closing.start, closing.end, "])")
    return apply_edits(text, edits)


def find_accesses(code: Code, definition: Definition) -> dict[Node, Access]:
    """By the node to replace: the chain, or for a WRITE the whole assignment."""
    found: dict[Node, Access] = {}
    pending = [(definition.body, "READ", definition.body)]
    while pending:
        node, use, owner = pending.pop()
        link = node
        subscripts: list[Node] = []
        while link.kind in ("group", "member", "index") or (
            link.kind == "prefix" and link.text in "&*"
        ):
            if link.kind == "index":
                pending.append((link.children[1], "READ", link.children[1]))
                base, index = link.children[:2]
                if not _is_constant(code, index) and base.bare().text not in SHAPE_MEMBERS:
                    subscripts.insert(0, link)
            link = link.children[0]
        if subscripts:
            is_address = node.bare().kind == "prefix" and node.bare().text == "&"
            found[owner] = Access("ADDRESS" if is_address else use, node, subscripts)
        kind = _COMPONENTS.get(link.children[0].text) if link.kind == "call" else None
        if kind and not _is_constant(code, link.children[2]):
            found[link] = Access(kind, link, [])
        for place, child in enumerate(link.children):
            if place == 0 and link.kind == "assign":
                pending.append((child, "WRITE", link))
            elif place == 0 and link.kind == "call" and child.kind == "member":
                pending.append((child.children[0], "OBJECT", child.children[0]))
            else:
                pending.append((child, "READ", child))
    return found


def _is_constant(code: Code, index: Node) -> bool:
    return bool(_CONSTANT.fullmatch(code.text[index.start : index.end]))
