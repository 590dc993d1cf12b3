"""A `__func_extension` may give a rule to only some instances of a generic function.

Slang finds such a rule only where the types are known. So each instance gets a keeper of its own.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ..declarations import Declared
from ..outline import Outline, declared_name
from .operators import Use

Instance = Mapping[str, str]  # a type for each generic parameter
_REALS = ("half", "float", "double")
_OVER_REALS = re.compile(r"__func_extension < (\w+) : (?:IFloat|__BuiltinFloatingPointType) >")


def of_rule(outline: Outline, use: Use, function: Declared) -> Iterator[Instance]:
    """Those that the rule's target names. One that is generic over reals names three."""
    opening = next((k for k in range(use.start, use.arguments) if outline.words[k] == "<"), 0)
    if not opening or not (past := outline.after_angles(opening)):
        return
    own = Outline(function.generics)
    is_own = opening > use.tokens[0]
    generics = own.items(0, len(own.words) - 1) if is_own else function.scope.generics
    types = outline.one_line(opening + 1, past - 1).replace(" ", "").split(",")
    if len(types) != len(generics) or not all(x.isidentifier() for x in types):
        return
    if not is_own and (function.generics or not function.has_this):
        return
    names = [declared_name(item) for item in generics]
    head = " ".join(outline.words[outline.span(use.start).start : use.start])
    head = head[head.rindex("__func_extension") :]
    if found := _OVER_REALS.match(head):
        for real in _REALS:
            yield {name: real if x == found[1] else x for name, x in zip(names, types, strict=True)}
    elif "<" not in head and all(item[0] != "let" for item in generics):
        yield dict(zip(names, types, strict=True))


def specialised(function: Declared, instance: Instance, number: int) -> Declared:
    def typed(text: str) -> str:
        return re.sub(r"\w+", lambda word: instance.get(word[0], word[0]), text)

    arguments = f"<{', '.join(instance.values())} >"
    return replace(
        function,
        parameters=[p._replace(type=typed(p.type)) for p in function.parameters],
        result=typed(function.result),
        generics="",
        constraints="",
        number=function.number + number * 10**7,
        this="This" if function.generics else function.scope.path[-1] + arguments,
    )


def only_for(instance: Instance, statement: str) -> str:
    """To be followed by the statement for other instances."""
    return f"if ({' && '.join(f'({x} is {y})' for x, y in instance.items())}) {statement} else"
