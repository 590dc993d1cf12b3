"""A custom derivative takes each `inout` argument to be a variable of its own.

Slang passes them by address, so the same element can arrive twice. A function with such a rule
therefore works on copies, and stores them in order as it returns, which is what HLSL does.
"""

from collections import Counter
from collections.abc import Iterator

from ..declarations import Declarations, Declared
from ..tokens import Edit, apply_edits


def with_copied_arguments(declared: Declarations) -> Declarations:
    attributes = [x for function in declared.functions for x in function.attributes]
    given = {x.argument for x in attributes if x.name.endswith("wardDerivativeOf")}
    edits = [
        edit
        for f in declared.functions
        if f.body and (f.has("ForwardDerivative", "BackwardDerivative") or f.name in given)
        for edit in _copies(declared, f)
    ]
    return Declarations(apply_edits(declared.outline.text, edits)) if edits else declared


def _copies(declared: Declarations, function: Declared) -> Iterator[Edit]:
    tokens, words = declared.outline.tokens, declared.words
    written = [p for p in function.parameters if p.direction != "in"]
    counts = Counter(p.type for p in written)
    copied = {p.name: p for p in written if counts[p.type] > 1}
    is_opaque = "__intrinsic_asm" in words[function.body : function.end]
    if is_opaque or all(p.direction == "out" for p in copied.values()):
        return
    start, loads, stores = tokens[function.body].end, "", ""
    for name, p in copied.items():
        loads += f" {p.type} {name}_s2d{f' = {name}' * (p.direction == 'inout')};"
        stores += f" {name} = {name}_s2d;"
    yield start, start, f"{loads} defer {{{stores} }} "
    for k in range(function.body, function.end):
        if words[k] in copied and words[k - 1] not in (".", "::", "->"):
            yield tokens[k].end, tokens[k].end, "_s2d"
