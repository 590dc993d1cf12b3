"""Edit a source file into what Slang is shown. Every line keeps its number."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from .tokens import Edit, Token, apply_edits, match_brackets, tokenize

OVERLOAD_MARK = "_s2d_overload"
_KERNEL = {"CUDAKernel", "CudaKernel"}


class Declaration(NamedTuple):
    """A function with a body, as indices of tokens."""

    attribute: int
    name: int
    body: int
    end: int


def prepare(text: str) -> str:
    if "EntryPoint" not in text and sum(map(text.count, _KERNEL)) < 2:
        return text
    tokens = tokenize(text)
    # Host code for PyTorch is never run, and not all of it passes the pinned compiler.
    edits = [
        (tokens[found.body].start, tokens[found.end].end, ";")
        for found in declarations(tokens, {"TorchEntryPoint"})
    ]
    return apply_edits(text, [*edits, *_tell_overloads_apart(tokens)])


def _tell_overloads_apart(tokens: list[Token]) -> Iterator[Edit]:
    """Kernels may differ only in parameter names or in rank, which Slang calls a redefinition."""
    names = [tokens[found.name] for found in declarations(tokens, _KERNEL)]
    declared = Counter(name.text for name in names)
    mentioned = Counter(token.text for token in tokens)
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


def no_diff_parameters(text: str) -> set[str]:
    """The parameters written with `no_diff`, of the function that `text` starts with.

    Reflection cannot tell, for a view: Slang adds `no_diff` to those by itself.
    """
    names, marked = set(), False
    tokens = tokenize(text[: text.find("{")])
    depth = 0
    for token, following in zip(tokens, tokens[1:], strict=False):
        depth += {"<": 1, ">": -1}.get(token.text, 0)
        marked |= token.text == "no_diff"
        if marked and depth == 0 and token.kind == "name" and following.text in ",)[=":
            names.add(token.text)
        marked &= depth > 0 or token.text != ","
    return names
