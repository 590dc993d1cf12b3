"""The Slang entry points that call a plain function, or one of its derivatives, for lowering."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ...frontend.tokens import Edit, Token, apply_edits, match_brackets, tokenize
from ...model import signature as sig
from ...model.leaves import Leaf, inputs, leaves, outputs

NAME = "s2d_entry"
REARRANGED = (
    "the Differential of '{}' has its fields by other names or in another order, so their "
    "derivatives cannot be passed to Dr.Jit. Give them the same names and order."
)


@dataclass
class Entry:
    """Values come and go in groups: one for each variable, and one for each derivative."""

    helper: str = ""
    statements: list[str] = field(default_factory=list)
    groups: list[list[tuple[str, int, str]]] = field(default_factory=list)  # see spirv.Context
    places: list[int] = field(default_factory=list)  # of each scalar output, among all of them
    size: int = 0  # of the output, with the places that stay zero

    def take(self, type_name: str, op: str, numbered: list[tuple[int, Leaf]]) -> str:
        self.groups.append([(op, number, leaf.kind) for number, leaf in numbered])
        return f"s2d_input<{type_name}>({len(self.groups) - 1})"

    def give(self, expression: str, numbered: list[tuple[int, Leaf]]) -> None:
        self.statements.append(f"s2d_output({len(self.statements)}, {expression});")
        self.places += [number for number, _ in numbered]

    def text(self) -> str:
        body = "\n    ".join(self.statements)
        attributes = '[shader("compute")] [numthreads(1, 1, 1)]'
        return f"\n{self.helper}\n{attributes} void {NAME}()\n{{\n    {body}\n}}\n"


def _numbered(
    function: sig.Function, variables: list[sig.Variable]
) -> list[tuple[sig.Variable, list[tuple[int, Leaf]]]]:
    found, start = [], 0
    for variable in variables:
        found.append((variable, list(enumerate(leaves(function, variable), start))))
        start += len(found[-1][1])
    return found


def _varying(numbered: list[tuple[int, Leaf]]) -> list[tuple[int, Leaf]]:
    return [(i, leaf) for i, leaf in numbered if leaf.differentiable and leaf.kind != "view"]


def _local(variable: sig.Variable) -> str:
    return f"s2d_v_{variable.name}"


def _call(function: sig.Function, parameters: list[sig.Variable]) -> str:
    names = [_local(p) for p in parameters]
    if function.kind in ("method", "mutating"):
        return f"{names[0]}.{function.name}{function.suffix}({', '.join(names[1:])})"
    return f"{function.full_name}{function.suffix}({', '.join(names)})"


def primal(function: sig.Function, use_defaults: bool = False) -> Entry:
    entry = Entry()
    taken = dict(_numbered(function, inputs(function)))
    passed = [p for p in function.parameters if not (use_defaults and p.has_default)]
    for p in passed:
        value = f" = {entry.take(p.type.name, 'input', taken[p])}" if p in taken else ""
        entry.statements.append(f"{p.type.name} {_local(p)}{value};")
    result = f"{function.result.name} s2d_result = " if function.result else ""
    entry.statements.append(f"{result}{_call(function, passed)};")
    for i, (variable, numbered) in enumerate(_numbered(function, outputs(function))):
        if not use_defaults:
            entry.give("s2d_result" if result and not i else _local(variable), numbered)
    entry.size = len(entry.places)
    return entry


def derivative(function: sig.Function, mode: str) -> Entry:
    """Differentiates a helper that has only `in` and differentiable `out` parameters."""
    entry, forward = Entry(), mode == "forward"
    ins, outs = _numbered(function, inputs(function)), _numbered(function, outputs(function))
    declared, arguments, given = [], [], []
    for i, (variable, numbered) in enumerate(ins):
        name, value = variable.type.name, entry.take(variable.type.name, "input", numbered)
        varying = _varying(numbered)
        declared.append(f"{'' if varying else 'no_diff '}{name} s2d_in{i}")
        if varying and forward:
            value = f"diffPair({value}, {entry.take(f'{name}.Differential', 'seed', varying)})"
        elif varying:
            value = f"diffPair({value})"
            given.append((f"s2d_in{i}.d", varying))
        entry.statements.append(f"var s2d_in{i} = {value};")
        arguments.append(f"s2d_in{i}")
    body = [f"{v.type.name} {_local(v)} = s2d_in{i};" for i, (v, _) in enumerate(ins)]
    body += [f"{p.type.name} {_local(p)};" for p in function.parameters if p.direction == "out"]
    result = f"{function.result.name} s2d_result = " if function.result else ""
    body.append(f"{result}{_call(function, list(function.parameters))};")
    for i, (variable, numbered) in enumerate(outs):
        if varying := _varying(numbered):
            name = variable.type.name
            declared.append(f"out {name} s2d_out{i}")
            body.append(f"s2d_out{i} = {'s2d_result' if result and not i else _local(variable)};")
            if forward:
                entry.statements.append(f"DifferentialPair<{name}> s2d_out{i};")
                given.append((f"s2d_out{i}.d", varying))
            arguments.append(
                f"s2d_out{i}" if forward else entry.take(f"{name}.Differential", "seed", varying)
            )
    attribute, operator = ("Forward", "fwd_diff") if forward else ("Backward", "bwd_diff")
    head = f"[{attribute}Differentiable] void s2d_call({', '.join(declared)})"
    entry.helper = "\n    ".join((head + "\n{", *body)) + "\n}"
    entry.statements.append(f"{operator}(s2d_call)({', '.join(arguments)});")
    for expression, varying in given:
        entry.give(expression, varying)
    entry.size = sum(len(numbered) for _, numbered in (outs if forward else ins))
    return entry


def mark_iterations(text: str) -> str:
    """Start the body of each loop that has `[MaxIters(n)]` with `s2d_iteration(n)`."""
    return apply_edits(text, _iteration_marks(text)) if "MaxIters" in text else text


def _iteration_marks(text: str) -> Iterator[Edit]:
    tokens = [*(token for token in tokenize(text) if token.kind != "directive")]
    tokens += [Token("symbol", ";", len(text))] * 2
    partners = match_brackets(tokens)

    def after(i: int) -> int:
        return min(partners.get(i, i) + 1, len(tokens) - 2)

    def statement_end(i: int) -> int:
        word = tokens[i].text
        if word == "[":
            return statement_end(after(i))
        if word in ("for", "while", "switch", "if"):
            end = statement_end(after(i + 1))
            return statement_end(end + 1) if word == "if" and tokens[end].text == "else" else end
        i = statement_end(i + 1) if word == "do" else i
        while word != "{" and tokens[i].text != ";":
            i = after(i)
        return after(i)

    for i, token in enumerate(tokens):
        if token.text != "MaxIters" or i + 1 not in partners:
            continue
        bound = " ".join(text[tokens[i + 1].start : tokens[partners[i + 1]].end].splitlines())
        while tokens[i].text not in ("for", "while", "do", ";"):
            i = after(i)
        if tokens[i].text != ";":
            body = i + 1 if tokens[i].text == "do" else after(i + 1)
            start, end = tokens[body].start, tokens[statement_end(body) - 1].end
            yield start, start, f"{{ s2d_iteration{bound}; "
            yield end, end, " }"
