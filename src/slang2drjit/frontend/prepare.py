"""Edit a source file into what Slang is shown. Every line keeps its number."""

import contextlib
import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ..model import signature as sig
from ..model.errors import CompileError
from .host_code import EntryParser, kind_of
from .outline import Outline
from .shaders import as_plain_code
from .sources import Snapshot, Unit
from .subscripts import early_indices
from .tokens import Edit, Token, apply_edits, match_brackets, tokenize

OVERLOAD_MARK = "_s2d_overload"
ENTRY_POINT, ENTRY_MARK = "DrJitEntryPoint", "_s2d_entry"
_MODIFIERS = ("public", "internal", "static", "export", "__extern_cpp")
_DEFINED = re.compile(r"#[ \t]*define[ \t]+(?!CUDAKernel|DiffTensorView)(\w+)")
_HOST_CODE = {ENTRY_POINT, "TorchEntryPoint"}
_KERNEL = {"CUDAKernel", "CudaKernel"}


class Declaration(NamedTuple):
    """A function with a body, as indices of tokens."""

    attribute: int
    name: int
    body: int
    end: int


@functools.lru_cache(maxsize=64)  # each build shows Slang the same files again
def prepare(text: str) -> str:
    text = as_plain_code(text)
    text = apply_edits(text, early_indices(Outline(text)))
    if "IDiffTensorWrapper" in text:
        text = apply_edits(text, _views_of_any_wrapper(tokenize(text)))
    if "EntryPoint" not in text and sum(map(text.count, _KERNEL)) < 2:
        return text
    tokens = tokenize(text)
    edits: list[Edit] = []
    hidden: set[int] = set()
    for found in declarations(tokens, _HOST_CODE):
        hidden.update(range(found.attribute, found.end))
        if tokens[found.attribute].text == ENTRY_POINT:
            edits += _entry_point_stub(text, tokens, found)
        else:  # code for PyTorch is never run, and not all of it passes the pinned compiler
            edits.append((tokens[found.body].start, tokens[found.end].end, ";"))
    return apply_edits(text, [*edits, *_tell_overloads_apart(tokens, hidden)])


def _views_of_any_wrapper(tokens: list[Token]) -> Iterator[Edit]:
    """Our `DiffTensorView` has a wrapper of its own, so a generic one needs Slang's."""
    words = [token.text for token in tokens]
    generic = {
        words[k - 2]
        for k, word in enumerate(words)
        if k > 2 and (words[k - 1], word) == (":", "IDiffTensorWrapper")
        if words[k - 3] in ("<", ",", "where", "typename")
    }
    for k in (k for k, word in enumerate(words) if word == "DiffTensorView"):
        after = words[k + 1 : k + 6]
        if after[::2] == ["<", ",", ">"] and after[3] in generic:
            yield tokens[k].start, tokens[k].end, "S2DAnyDiffTensorView"


def without_macros(code: str, unit: Unit, files: Snapshot) -> str:
    """Code of ours that follows the user's, where a macro such as `d` must not touch it."""
    macros = {name for text in files.values() for name in _DEFINED.findall(text or "")}
    macros |= {name for name, _ in unit.defines}
    clashes = sorted(macros.intersection(re.findall(r"\w+", code)))
    return "".join(f"\n#undef {name}\n" for name in clashes) + code


def _entry_point_stub(text: str, tokens: list[Token], found: Declaration) -> Iterator[Edit]:
    """An empty function, and a constant for each name that the body takes from outside.

    So Slang decides which entry points the preprocessor keeps, and what their types and constants
    are. Faults in the body are left for `find_entry_points`, which sees only those that are kept.
    """
    outside: list[Token] = []
    kinds = {token.text: "any" for token in tokens[found.name + 1 : found.body]}
    body, name = tokens[found.body : found.end + 1], tokens[found.name]

    def note(token: Token) -> int:
        outside.append(token)
        return 0

    with contextlib.suppress(CompileError):
        EntryParser("", text, body, kinds, note, None).steps(0)
    start = tokens[found.attribute].start
    yield (
        start,
        name.end,
        "S2DUnused] "
        + "\n" * text.count("\n", start, name.start)
        + (f"void {name.text}{OVERLOAD_MARK}{found.name}{ENTRY_MARK}"),
    )
    position, replacement = body[0].start, "{}"
    for token in outside:
        yield position, token.start, replacement
        position = token.start
        replacement = f" static const var {ENTRY_MARK}{name.start}_{token.start} = {token.text};"
    yield position, body[-1].end, replacement


def find_entry_points(module: sig.ModuleSignature, files: Snapshot) -> sig.ModuleSignature:
    """Turn the stubs in what Slang saw back into entry points."""
    stubs = [function for function in module.functions if function.suffix.endswith(ENTRY_MARK)]
    if not stubs:
        return module
    constants = {(c.location.path, c.name): c.value for c in module.constants}
    visible: dict[tuple[str, ...], set[str]] = defaultdict(set)  # kernels, as each scope names them
    for function in module.functions:
        for depth in range(len(function.scope) + 1) if function.kind == "kernel" else ():
            visible[function.scope[:depth]].add(".".join((*function.scope, function.name)[depth:]))

    @functools.cache
    def kernels(scope: tuple[str, ...]) -> set[str]:
        return visible[scope] | kernels(scope[:-1]) if scope else visible[scope]

    @functools.cache
    def declared(path: str) -> tuple[list[Token], dict[str, Declaration]]:
        tokens = tokenize(files.get(path) or "")
        return tokens, {str(found.name): found for found in declarations(tokens, _HOST_CODE)}

    entries = [
        _entry_point(
            stub,
            files.get(stub.location.path) or "",
            *declared(stub.location.path),
            kernels(stub.scope),
            constants,
        )
        for stub in stubs
    ]
    return replace(
        module,
        functions=tuple(f for f in module.functions if not f.suffix.endswith(ENTRY_MARK)),
        constants=tuple(c for c in module.constants if not c.name.startswith(ENTRY_MARK)),
        entry_points=tuple(entries),
    )


def _entry_point(
    stub: sig.Function,
    text: str,
    tokens: list[Token],
    declared: dict[str, Declaration],
    kernels: set[str],
    constants: dict[tuple[str, str], int | None],
) -> sig.EntryPoint:
    path, number = stub.location.path, stub.suffix[len(OVERLOAD_MARK) : -len(ENTRY_MARK)]
    if (found := declared.get(number)) is None:
        raise CompileError(f"{stub.location}: error: An entry point cannot follow a #line.")
    head = tokens[found.attribute : found.name]
    words = [
        token.text
        for token in head[max((i for i, t in enumerate(head) if t.text == "]"), default=0) + 1 :]
    ]
    results = "".join(word for word in words if word not in _MODIFIERS).replace(",", ", ")
    parser = EntryParser(
        path,
        text,
        tokens[found.body : found.end + 1],
        {parameter.name: kind_of(parameter.type) for parameter in stub.parameters},
        lambda token: constants.get(
            (path, f"{ENTRY_MARK}{tokens[found.name].start}_{token.start}")
        ),
        kernels,
    )
    count = 0 if results == "void" else re.sub("<[^<>]*>", "", results).count(",") + 1
    return sig.EntryPoint(stub, results, parser.steps(count))


def _tell_overloads_apart(tokens: list[Token], hidden: set[int]) -> Iterator[Edit]:
    """Kernels may differ only in parameter names or in rank, which Slang calls a redefinition."""
    names = [tokens[k.name] for k in declarations(tokens, _KERNEL) if k.name not in hidden]
    declared = Counter(name.text for name in names)
    mentioned = Counter(token.text for index, token in enumerate(tokens) if index not in hidden)
    for number, name in enumerate(names):
        if 1 < declared[name.text] == mentioned[name.text]:
            yield name.end, name.end, f"{OVERLOAD_MARK}{number}"


def declarations(tokens: list[Token], attributes: set[str]) -> Iterator[Declaration]:
    """The functions that carry one of `attributes`."""
    partners = match_brackets(tokens)
    resume = 1
    for start, token in enumerate(tokens):
        if start < resume or token.text not in attributes or tokens[start - 1].text not in "[,":
            continue
        index, parameters = start, None
        while index < len(tokens) and tokens[index].text not in ("{", "}", ";"):
            parameters = index if tokens[index].text == "(" else parameters
            index = partners.get(index, index) + 1
        resume = index
        if parameters and index in partners and tokens[parameters - 1].kind == "name":
            resume = partners[index]
            yield Declaration(start, parameters - 1, index, partners[index])
