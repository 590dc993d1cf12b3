"""What a module's files say about their types, by name."""

import re
from collections import defaultdict
from collections.abc import Iterable

from ..outline import ACCESSORS, Outline, declared_name

VIEW = "DiffTensorView"
Constraints = dict[str, list[str]]

BUILT_IN_REAL = re.compile(
    r"(?:float|half|double)(?:\d(?:x\d)?)?|float(?:16|32|64)_t\d?|vector|matrix"
)
_NOT_REAL = re.compile(r"(?:u?int(?:\d+_t)?|bool)(?:\d(?:x\d)?)?|void|Ptr|\w*(?:View|Buffer)|\*")
_REAL_KINDS = {"IDifferentiable", "IFloat", "__BuiltinFloatingPointType"}
_ANY = "any type"
_OTHER_KINDS = {_ANY, "IArithmetic", "IComparable", "__BuiltinArithmeticType", "__BuiltinRealType"}
_BEFORE_NAME = {"var", "let", "in", "out", "inout", "no_diff", "public", "internal", "private"}
_ALIAS = re.compile(
    r"\btypealias (\w+) = (?:\w+ (?:\.|::) )*(\w+)|\btypedef (?:\w+ (?:\.|::) )*(\w+) [^;]*?(\w+) ;"
)


class Types:
    def __init__(self, outlines: Iterable[Outline]) -> None:
        self.fields: dict[str, dict[str, list[str]]] = defaultdict(dict)  # their declarations
        self.constraints: dict[str, Constraints] = defaultdict(dict)  # of generic parameters
        self.interfaces: set[str] = set()
        self.declared: set[str] = set()
        self.bases: dict[str, list[str]] = defaultdict(list)
        self._aliases: dict[str, str] = {}
        self._subscripted: set[str] = set()
        derived = defaultdict(list)
        for outline in outlines:
            found = _ALIAS.findall(" ".join(map(outline.spelling, range(len(outline.words)))))
            self._aliases |= {a or d: b or c for a, b, c, d in found}
            accessors = (d for d in outline.definitions if d.label in ACCESSORS and not d.name)
            self._subscripted |= {d.owner for d in accessors if not d.property}
            for body in outline.types:
                self.declared |= {body.name} if body.keyword != "extension" else set()
                self.interfaces |= {body.name} if body.keyword == "interface" else set()
                self.constraints[body.name] |= body.constraints
                fields = (field for words in body.declarations for field in declarators(words))
                own, others = {declared_name(f): f for f in fields}, self.fields[body.name]
                # Of namesakes, one that implements an interface is the one with derivatives.
                self.fields[body.name] = others | own if body.bases else own | others
                self.bases[body.name] += body.bases
                for base in body.bases:
                    derived[base].append(body.name)
        self._real, pending = set(_REAL_KINDS), list(_REAL_KINDS)
        while pending:
            new = set(derived[pending.pop()]) - self._real
            self._real |= new
            pending += new

    def is_real(self, name: str) -> bool:
        """Whether a value of this type is known to have a derivative."""
        name = self._resolved(name)
        return bool(BUILT_IN_REAL.fullmatch(name)) or name in self._real

    def may_be_real(self, name: str) -> bool:
        """True too for a type that is not known, such as an associated one."""
        return self.is_real(name) or not (name in self.declared or _NOT_REAL.fullmatch(name))

    def lacks_subscript(self, name: str) -> bool:
        """Whether this is a struct that is known to have no `__subscript`, not even a base's."""
        is_struct = name in self.declared and name not in self.interfaces
        return is_struct and name not in self._subscripted and {*self.bases[name]} <= _REAL_KINDS

    def _resolved(self, name: str) -> str:
        for _ in self._aliases:  # no more, in case they go round
            if name not in self._aliases or name in self.declared:
                break
            name = self._aliases[name]
        return name

    def hides(self, name: str) -> bool:
        """Whether this is a constraint under which a value is known to have no derivative."""
        is_known = all(base in self.declared or base in _OTHER_KINDS for base in self.bases[name])
        return name in _OTHER_KINDS or (
            name in self.interfaces and is_known and not self.is_real(name)
        )

    def of(self, declaration: list[str], constraints: Constraints) -> str:
        """The last name of its type, without array sizes. A generic one is its constraint."""
        name = declared_name(declaration)
        words = declaration[: declaration.index(name)] if name else []
        if ":" in declaration and set(words) <= _BEFORE_NAME:  # `var x : T`
            words = declaration[declaration.index(":") + 1 :]
        name = next((w for w in reversed(words) if w == "*" or w.isidentifier()), "")
        if (name := self._resolved(name)) not in constraints:
            return name
        return min(
            constraints[name], key=lambda x: (not self.is_real(x), self.hides(x)), default=_ANY
        )


def declarators(words: list[str]) -> list[list[str]]:
    """The words of each variable in `float a = 1, b`, and none for a function."""
    first, *others = [item.partition(" = ")[0].split() for item in " ".join(words).split(" , ")]
    if "(" in first or not (name := declared_name(first)) or name == first[0]:
        return []
    return [first, *([*first[: first.index(name)], *other] for other in others)]
