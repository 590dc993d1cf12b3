"""The functions, types and fields that a file declares. All that reads Slang source asks here."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from .outline import Outline, declared_name

_TYPES = ("struct", "class", "interface", "extension")
_VISIBILITIES = ("public", "internal", "private")
_MODIFIERS = {*_VISIBILITIES, "static", "inline", "export", "extern", "override", "no_diff"}
_MODIFIERS |= {"__extern_cpp", "__exported", "precise", "const", "func", "dyn", "__prefix"}
_OF_PARAMETERS = {"in", "out", "inout", "no_diff", "const", "uniform", "precise", "constexpr"}
_OF_PARAMETERS |= {"__ref", "__constref", "ref"}
_NOT_MODIFIERS = ("__init", "__subscript")


class Attribute(NamedTuple):
    name: str
    bracket: int  # of its list; places are indices of tokens throughout
    text: str

    @property
    def argument(self) -> str:
        return self.text.partition("(")[2].rpartition(")")[0].strip()


class Parameter(NamedTuple):
    name: str
    type: str
    direction: str = "in"
    no_diff: bool = False
    default: str = ""
    semantic: str = ""

    @property
    def is_pointer(self) -> bool:
        return bool(re.search(r"\*$|^(?:Immutable)?Ptr\b", self.type))

    def __str__(self) -> str:
        direction = f"{self.direction} " * (self.direction != "in")
        return f"{'no_diff ' * self.no_diff}{direction}{self.type} {self.name}"


class MarkedField(NamedTuple):
    """A declaration of fields that says something about their derivatives."""

    start: int  # after its attributes
    tokens: list[int]  # the outermost ones, from its type on
    no_diff: bool
    member: str  # from [DerivativeMember]


@dataclass
class Scope:
    """A namespace or a type."""

    keyword: str
    path: tuple[str, ...]
    line: int = 0
    generics: list[list[str]] = field(default_factory=list)  # the words of each parameter
    bases: list[str] = field(default_factory=list)
    attributes: list[Attribute] = field(default_factory=list)
    no_diff: set[str] = field(default_factory=set)  # its variables that are marked so
    semantics: dict[str, str] = field(default_factory=dict)  # of its variables
    members: dict[str, str] = field(default_factory=dict)  # from [DerivativeMember]
    visibility: str = ""
    # From its type to its `;`, each declaration of fields that has an initial value.
    initialised: list[tuple[int, int]] = field(default_factory=list)

    @property
    def is_type(self) -> bool:
        return self.keyword in _TYPES


@dataclass
class Declared:
    """Constructors, operators and accessors too."""

    name: str
    scope: Scope
    attributes: list[Attribute] = field(default_factory=list)
    modifiers: set[str] = field(default_factory=set)
    generics: str = ""  # without the angle brackets
    parameters: list[Parameter] = field(default_factory=list)
    result: str = "void"
    constraints: str = ""
    name_at: int = 0  # the token
    body: int = 0  # the opening brace; 0 for a prototype
    end: int = 0  # its last token
    after: int = 0  # the token after which a sibling can be declared
    is_plain: bool = True  # it is called by its name
    in_property: bool = False
    number: int = 0  # unique in the module
    this: str = "This"  # the type of its object

    def has(self, *names: str) -> bool:
        return any(attribute.name in names for attribute in self.attributes)

    @property
    def identifier(self) -> str:
        return identifier(self.name)

    @property
    def has_this(self) -> bool:
        return self.scope.is_type and "static" not in self.modifiers and self.name != "__init"

    @property
    def mutates(self) -> bool:
        return self.has("mutating") or (self.is_setter and not self.has("nonmutating"))

    @property
    def is_setter(self) -> bool:
        return self.name == "set" and not self.is_plain

    @property
    def visibility(self) -> str:
        return " ".join(word for word in _VISIBILITIES if word in self.modifiers)

    @property
    def generic_arguments(self) -> str:
        """Those that pass its own parameters on. Slang has to infer a pack."""
        outline = Outline(self.generics)
        items = outline.items(0, len(outline.words) - 1)
        if not items or any("each" in item for item in items):
            return ""
        return f"<{', '.join(map(declared_name, items))}>"


def identifier(name: str) -> str:
    return re.sub(r"\W", lambda found: f"X{ord(found[0]):x}", name.replace("__init", "init"))


class Declarations:
    def __init__(self, text: str) -> None:
        self.outline = Outline(text)
        self.words = self.outline.words
        self.scopes = [Scope("file", ())]
        self.functions: list[Declared] = []
        self.marked_fields: list[MarkedField] = []
        self.local_types: list[range] = []  # the tokens of each struct in the body of a function
        self._read(0, len(self.words) - 1, self.scopes[0], None)

    @functools.cached_property
    def named(self) -> dict[str, list[Declared]]:
        found: dict[str, list[Declared]] = {}
        for function in self.functions:
            found.setdefault(function.name, []).append(function)
        return found

    def _read(self, index: int, end: int, scope: Scope, owner: Declared | None) -> None:
        """`owner` is a subscript or a property, if these are its accessors."""
        outline, words = self.outline, self.words
        while index < end:
            header: list[int] = []
            while index < end and (words[index] not in (";", "{") or self._is_value(header, index)):
                header.append(index)
                index = (words[index] == "<" and outline.after_angles(index)) or outline.after(
                    index
                )
            self._declaration(header, index, scope, owner)
            index = outline.after(index)

    def _is_value(self, header: list[int], index: int) -> bool:
        return self.words[index] == "{" and any(self.words[k] == "=" for k in header)

    def _declaration(
        self, header: list[int], last: int, scope: Scope, owner: Declared | None
    ) -> None:
        outline, words = self.outline, self.words
        end = outline.after(last) - 1
        found = Declared("", scope, body=last * (words[last] == "{"), end=end, after=end)
        rest = self._prefix(header, found)
        spelled = [words[k] for k in rest]
        if not rest:
            return
        if spelled[0] in (*_TYPES, "namespace", "enum", "cbuffer") and found.body:
            inner = self._scope(rest, found, scope)
            self._read(last + 1, end, inner, None) if spelled[0] != "enum" else None
        elif owner:
            self._accessor(spelled, rest, found, owner)
        elif spelled[0] == "property":
            name = declared_name(spelled)
            cut = rest[spelled.index(":") + 1] if ":" in spelled else 0
            found.result = self.text(cut, last) if cut else self.text(rest[1], rest[-1])
            self._read(last + 1, end, scope, replace(found, name=name))
        elif self._signature(rest, last, found):
            if found.name == "__subscript":
                self._read(last + 1, end, scope, found)
            else:
                self.functions.append(found)
                self._read_local_types(found)
        else:
            self._variables(header, rest, found, scope)
            if "=" in spelled and "static" not in found.modifiers and spelled[0] != "typealias":
                scope.initialised.append((rest[0], last))

    def _read_local_types(self, function: Declared) -> None:
        index = function.body or function.end
        while index < function.end:
            if self.words[index] == "struct" and (header := self.outline.statement(index)):
                end = min(self.outline.after(self.outline.after(header[-1])), function.end)
                self.local_types.append(range(index, end))
                self._read(index, end, self.scopes[0], None)
                index = end - 1
            index += 1

    def text(self, start: int, end: int) -> str:
        return self.outline.one_line(start, end).strip()

    def _prefix(self, header: list[int], found: Declared) -> list[int]:
        """Read the attributes and modifiers, and return what follows them."""
        words, position = self.words, 0
        while position < len(header):
            index, word = header[position], words[header[position]]
            if word == "[":
                found.attributes += self._attributes(index)
            elif word == "__generic" and (past := self.outline.after_angles(index + 1)):
                found.generics, position = self.text(index + 2, past - 1), position + 1
            elif word[:2] == "__" and words[index + 1] == "(" and word not in _NOT_MODIFIERS:
                position += 1
            elif word in _MODIFIERS:
                found.modifiers.add(word)
            else:
                break
            position += 1
        return header[position:]

    def _attributes(self, bracket: int) -> Iterator[Attribute]:
        for start, end in self.outline.arguments(bracket + (self.words[bracket + 1] == "[")):
            if start < end:
                yield Attribute(self.words[start], bracket, self.text(start, end))

    def _scope(self, rest: list[int], found: Declared, outer: Scope) -> Scope:
        words = [self.words[k] for k in rest]
        words = words[: words.index("where")] if "where" in words else words
        cut = words.index(":") if ":" in words else len(words)
        names = [word for word in words[1:cut] if word.isidentifier()]
        bases = [word for word in words[cut:] if word.isidentifier()]
        line = self.outline.line(rest[min(1, len(rest) - 1)])
        angle = rest[words.index("<")] if "<" in words[:cut] else 0
        past = (angle and self.outline.after_angles(angle)) or 0
        generics = self.outline.items(angle + 1, past - 1)
        path = (*outer.path, *names)
        self.scopes.append(Scope(words[0], path, line, generics, bases, found.attributes))
        self.scopes[-1].visibility = found.visibility
        return self.scopes[-1]

    def _accessor(
        self, spelled: list[str], rest: list[int], found: Declared, owner: Declared
    ) -> None:
        found.name, found.is_plain, found.after = spelled[0], False, owner.end
        found.in_property = owner.name != "__subscript"
        found.modifiers, found.generics = owner.modifiers, owner.generics
        found.parameters, found.constraints = [*owner.parameters], owner.constraints
        if found.name == "set":
            given = self._parameters(rest[1]) if "(" in spelled else []
            no_diff = "no_diff" in owner.modifiers or owner.result.startswith("no_diff ")
            value = Parameter("newValue", owner.result.removeprefix("no_diff "), no_diff=no_diff)
            found.parameters += given or [value]
            found.modifiers = found.modifiers - {"no_diff"}
        else:
            found.result = owner.result
        self.functions.append(found)

    def _signature(self, rest: list[int], last: int, found: Declared) -> bool:
        words = [self.words[k] for k in rest]
        if "(" not in words:
            return False
        opening = words.index("(")
        if "operator" in words[:opening]:
            start = words.index("operator")
            opening += words[start + 1 : start + 3] == ["(", "("]
            has_generics = opening > start + 2 and self.outline.after_angles(rest[opening - 1])
            found.name = "".join(self.words[rest[start] : rest[opening - bool(has_generics)]])
        elif {"=", ":"} & set(words[:opening]) or words[0] == "__func_extension" or not opening:
            return False
        else:
            has_generics = words[opening - 1] == "<"
            start = opening - 1 - has_generics
            found.name = words[start]
        found.name_at = rest[start]
        if has_generics:
            found.generics = self.text(rest[opening - 1] + 1, rest[opening] - 1)
        found.is_plain = found.name.isidentifier() and found.name not in _NOT_MODIFIERS
        found.parameters = self._parameters(rest[opening])
        where = rest[words.index("where")] if "where" in words else last
        found.constraints = self.text(where, last)
        if "->" in words[opening:]:
            found.result = self.text(rest[words.index("->", opening)] + 1, where)
        elif found.name == "__init":
            found.result = "This"
        elif start:
            found.result = self.text(rest[0], rest[start])
        if found.result.startswith("no_diff "):
            found.modifiers.add("no_diff")
            found.result = found.result.removeprefix("no_diff ")
        return True

    def _parameters(self, bracket: int) -> list[Parameter]:
        outline, words, found = self.outline, self.words, list[Parameter]()
        index, closing = bracket + 1, outline.after(bracket) - 1
        while index < closing:
            tokens = []
            while index < closing and words[index] != ",":
                tokens.append(index)
                index = (words[index] == "<" and outline.after_angles(index)) or outline.after(
                    index
                )
            if tokens and [words[k] for k in tokens] != ["void"]:
                found.append(self._parameter([*tokens, index], len(found)))
            index += 1
        return found

    def _parameter(self, tokens: list[int], number: int) -> Parameter:
        """`tokens` are the outermost ones, and then the one that ends it."""
        words, default = [self.words[k] for k in tokens[:-1]], ""
        if "=" in words:
            cut = words.index("=")
            default, tokens, words = (
                self.text(tokens[cut], tokens[-1]),
                tokens[: cut + 1],
                words[:cut],
            )
        modifiers = _OF_PARAMETERS.intersection(words)
        plain = [k for k in tokens if self.words[k] not in modifiers]
        while self.words[plain[0]] == "[":  # an attribute
            del plain[0]
        words = [self.words[k] for k in plain[:-1]]
        if words[1:2] == [":"]:
            end = words.index(":", 2) if ":" in words[2:] else -1
            name, type_ = words[0], self.text(plain[2], plain[end])
        else:
            at = words.index(":") - 1 if ":" in words else len(words) - 1
            suffix = ""
            while at > 1 and words[at] == "[":
                suffix, at = suffix + self.text(plain[at], plain[at + 1]), at - 1
            is_named = at > 0 and words[at].isidentifier()
            name = words[at] if is_named else f"s2d_unnamed{number}"
            type_ = self.text(plain[0], plain[at] if is_named else plain[-1]) + suffix
        is_both = modifiers & {"inout", "__ref", "ref"} or {"in", "out"} <= modifiers
        direction = "inout" if is_both else "out" if "out" in modifiers else "in"
        type_ = re.sub(r"\b(?:const|no_diff) ", "", type_)
        return Parameter(name, type_, direction, "no_diff" in modifiers, default, _semantic(words))

    def _variables(self, header: list[int], rest: list[int], found: Declared, scope: Scope) -> None:
        spelled, member = [self.words[k] for k in rest], ""
        no_diff = "no_diff" in (*found.modifiers, *spelled[: [*spelled, "="].index("=")])
        for item in declarators(spelled):
            scope.semantics[name := declared_name(item)] = _semantic(item)
            scope.no_diff.update([name] * no_diff)
        for attribute in (x for x in found.attributes if x.name == "DerivativeMember"):
            member = re.findall(r"\w+", attribute.argument or "_")[-1]
            scope.members[declared_name(next(declarators(spelled)))] = member
        is_field = not {"static", "typedef", "typealias"} & {*found.modifiers, *spelled}
        if (no_diff or member) and is_field and scope.keyword in ("struct", "class"):
            start = next(k for k in header if self.words[k] != "[")
            self.marked_fields.append(MarkedField(start, rest, no_diff, member))


def _semantic(words: list[str]) -> str:
    """The `SV_GroupID` of `uint3 id : SV_GroupID`."""
    return words[-1] if words[-2:-1] == [":"] and words[-1].upper().startswith("SV_") else ""


@functools.lru_cache(maxsize=64)
def declarations_of(text: str) -> Declarations:
    """Shared, so nothing may change it."""
    return Declarations(text)


def declarators(words: list[str]) -> Iterator[list[str]]:
    """Of the outermost words of `float a = 1, b[2]`, those that lead up to each name."""
    for item in " ".join(words).split(" , "):
        yield item.partition(" = ")[0].split()
