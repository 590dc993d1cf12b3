"""Mend generated CUDA in which two reads of one element would lose a gradient.

For reads `a[i]` and `a[j]`, Slang assigns their gradients into a zeroed array, so that where
`i == j` the second replaces the first. Such assignments become additions.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

_FUNCTION = re.compile(r"^__device__ void s_bwdProp_\w+\((.*)\)\n\{\n(?s:.*?)^\}", re.M)
_STRUCT = re.compile(r"^struct (\w+)\n\{\n((?s:.*?))^\};", re.M)
_DECLARATION = re.compile(r"^ +([\w<>, ]+?) +(\w+)(?: = (.*))?;$", re.M)
_ARRAY = re.compile(r"FixedArray<(.*?) *, (\d+)> *")
_NAME = re.compile(r"(?<![\w.])(?<!->)[A-Za-z_]\w*")
_ZERO = re.compile(r"(?:make\w+(?:<.*>)? ?|__half|[(){}, ]|0\.0[fh]?)+|dzero_\d+\(\)")
# Such as `a[i]`, `*&((&v)->x)`, `*_slang_vector_get_element_ptr(&v, i)` or `*((&m)->rows + (i))`.
_STORE = re.compile(r" +(?P<place>(?:[*(]|\w+[\[.]).*?) = (?P<value>.*);")
_NOT_VARIABLES = {"_slang_vector_get_element_ptr", "int", "uint"}
_CONTEXT = re.compile(r"\bs_bwdCallableCtx\w* [ *]*(\w+)")  # the values of a call, if it needs any
_OUTPUT = re.compile(r"(?:, |\w\()&(\w+)(?=[,)])")
_GIVES_GRADIENT = re.compile(r"\b(?:s_bwdProp_\w+|\w+_backward_\d+)\(")


def sum_collisions(code: str) -> str:
    structs = {name: _DECLARATION.findall(body) for name, body in _STRUCT.findall(code)}
    return _FUNCTION.sub(lambda match: "\n".join(_mended(match, structs)), code)


def _mended(function: re.Match[str], structs: dict[str, list[tuple[str, ...]]]) -> Iterator[str]:
    lines = function[0].split("\n")
    types = {name: type_ for type_, name, _ in _DECLARATION.findall(function[0])}
    gradients = _gradients(function[1], lines[2:])
    zeros: set[str] = set()
    filling: dict[str, list[str]] = {}  # what began as zero, with the places assigned since
    for line in lines:
        if store := _STORE.fullmatch(line):
            place, value = store.groups()
            root = _variables(place)[0]
            zeros.discard(root)
            # A later term may be a plain zero, which must not replace the earlier ones.
            if root in filling and (filling[root] or gradients.intersection(_NAME.findall(value))):
                places = filling[root]
                places.append(place)
                if len(places) > 1 and any(len(_variables(p)) > 1 for p in places):
                    array = _ARRAY.fullmatch(types.get(root, ""))
                    line = " ".join(_sums(place, f"({value})", array[1] if array else "", structs))
        elif match := re.fullmatch(r" +dzero_\d+\(&(\w+)\);", line):
            zeros.add(match[1])
            filling[match[1]] = []
        elif (match := _DECLARATION.fullmatch(line)) and (
            match[3] in zeros or _ZERO.fullmatch(match[3] or "")
        ):
            zeros.add(match[2])
            filling[match[2]] = []
        yield line


def _variables(place: str) -> list[str]:
    """The one that is assigned to, and then those of its indices."""
    return [name for name in _NAME.findall(place) if name not in _NOT_VARIABLES]


def _sums(
    place: str, value: str, type_: str, structs: dict[str, list[tuple[str, ...]]]
) -> Iterator[str]:
    if array := _ARRAY.fullmatch(type_):
        for i in range(int(array[2])):
            yield from _sums(f"{place}[int({i})]", f"{value}[int({i})]", array[1], structs)
    elif type_ in structs:
        for field_type, field, _ in structs[type_]:
            yield from _sums(f"{place}.{field}", f"{value}.{field}", field_type, structs)
    else:
        yield f"{place} = {place} + {value};"


def _gradients(parameters: str, lines: list[str]) -> set[str]:
    """The locals that depend on a gradient. The others are values, computed again."""
    contexts = set(_CONTEXT.findall("\n".join((parameters, *lines))))
    pending = [x for x in re.findall(r"(\w+)(?=,(?![^<]*>)|$)", parameters) if x not in contexts]
    users: dict[str, set[str]] = defaultdict(set)
    for line in lines:
        target, assigns, value = line.partition(" = ")
        if assigns:
            declared = _DECLARATION.fullmatch(line)
            written = [declared[2]] if declared else _variables(target)[:1]
        else:
            value, written = line, [x for x in _OUTPUT.findall(line) if x not in contexts]
        pending += written if _GIVES_GRADIENT.search(value) else ()
        for name in _NAME.findall(value):
            users[name].update(written)
    found = set(pending)
    while pending:
        new = users[pending.pop()] - found
        found |= new
        pending += new
    return found
