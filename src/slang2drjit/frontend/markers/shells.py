"""The functions that are declared beside one of the user's, so that Slang works out the types.

Slang knows which arguments of a derivative are pairs, and which overload a rule is for. So it is
given small functions to differentiate, that do nothing but hand values to our markers:

- a *shell* is what `fwd_diff` and `bwd_diff` are applied to, in place of the user's function;
- a *stub* has that function's signature, and takes over the attributes that name its rules;
- a *probe* calls the stub, so its derivative calls the rule;
- a *keeper* is a type whose method asks for those derivatives.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..declarations import Attribute, Declared, Parameter

SHELL, STUB = "_s2d", "_s2drule"
BOUND = "m"  # a step of `derivative`
GENERATED = re.compile(r"_s2d(?:(?:call|shell|setter|probe|keeper|asm|link)\d+|rule|[fbm]*)$")
THIS, RESULT, PROBE = 998, 999, 1000  # ports; a parameter's is its place
FORWARD_RULE, BACKWARD_RULE, SUBSTITUTE, WIDENING = 1, 2, 3, 4
# An entry point has the first, which becomes the second if the module has custom derivatives.
RULES_HERE, ALL_RULES = "/* rules */", "if (s2d_rule(0)) s2d_all_rules();"


def header(function: Declared, name: str, defaults: bool = False, more: str = "") -> str:
    parameters = ", ".join(f"{p} {p.default * defaults}".strip() for p in function.parameters)
    generics = f"<{function.generics} >" * bool(function.generics)
    words = [more, function.visibility, "no_diff" * ("no_diff" in function.modifiers)]
    if function.has_this:
        attributes = ["mutating"] * function.mutates + ["NoDiffThis"] * function.has("NoDiffThis")
        words[:0] = (f"[{attribute}]" for attribute in attributes)
    elif function.scope.is_type:
        words.append("static")
    words += f"{function.result} {name}{generics}({parameters})", function.constraints
    return " ".join(filter(None, words))


def call(function: Declared, name: str, arguments: Sequence[str] | None = None) -> str:
    arguments = [p.name for p in function.parameters] if arguments is None else arguments
    return f"{name}{function.generic_arguments}({', '.join(arguments)})"


def _ports(function: Declared) -> list[tuple[int, Parameter]]:
    direction = "inout" if function.mutates else "in"
    this = Parameter("this", function.this, direction, function.has("NoDiffThis"))
    return [(THIS, this)] * function.has_this + list(enumerate(function.parameters))


def head(function: Declared, flags: Sequence[str] = (), stops: bool = True) -> str:
    """The first statement of a function, which tells us how it was declared."""
    items = (
        f"{p.name} {p.direction}{' no_diff' * (p.no_diff and stops)}{' pointer' * p.is_pointer}"
        for _, p in _ports(function)
    )
    flags = [*flags, *["no_diff"] * ("no_diff" in function.modifiers)]
    flags += ["returns"] * (function.result != "void")
    return f's2d_head("{";".join((function.name, " ".join(flags), *items))}");'


def _override(function: Declared) -> str:
    return "override" * ("override" in function.modifiers)


def shell(function: Declared, has_derivative: bool) -> str:
    name, number = function.identifier, function.number
    declared = f"[Differentiable] {header(function, name + SHELL, True, _override(function))}"
    if not function.body:
        return f"{declared};"
    before, after, arguments = [], [], []
    for port, p in _ports(function):
        if p.direction != "out" and not p.no_diff:
            before.append(f"s2d_leave<{port}>({p.name});")
        arguments.append(p.name if p.direction == "in" else f"s2d_{port}.value")
        if p.direction != "in":  # Slang crashes if it sees the parameter itself being passed
            held = f"s2d_hold<{p.type} >({p.name})" if p.direction == "inout" else _blank(p.type)
            before.append(f"var s2d_{port} = no_diff {held};")
            after.append(f"{p.name} = {_entered(port, arguments[-1], p.no_diff)};")
    target = f"{name}_s2dcall{number}"
    invoked = f"{arguments.pop(0)}." if function.has_this else ""
    invoked = f"no_diff {invoked}{call(function, target, arguments)};"
    if function.result != "void":
        invoked = f"{function.result} s2d_result = {invoked}"
        after.append(f"return {_entered(RESULT, 's2d_result', 'no_diff' in function.modifiers)};")
    body = f"{{ {' '.join(before)} s2d_call<{number}>(); {invoked} {' '.join(after)} }}"
    own = f"[Differentiable] {header(function, _own_shell(function))} {body}"
    return (
        f"{header(function, target)} {{ {head(function, stops=False)} return {_own(function)}; }} "
        f"{declared} {body} {own * (has_derivative and not function.scope.is_type)}"
    )


def _own_shell(function: Declared) -> str:
    """The name of one that has no overloads, for `derivative` to apply an operator to."""
    is_unique = function.body and not function.scope.is_type
    return function.identifier + (f"_s2dshell{function.number}" if is_unique else SHELL)


def _own(function: Declared, object_: str = "this") -> str:
    name = "This" if function.name == "__init" else function.name
    return f"{object_}." * function.has_this + call(function, name)


def _blank(type_: str) -> str:
    return f"s2d_blank<{type_} >()"


def _entered(port: int, value: str, no_diff: bool) -> str:
    return value if no_diff else f"s2d_enter<{port}>({value})"


def stub(function: Declared, attributes: Sequence[Attribute], may_lack_rule: bool) -> str:
    """A rule that is given by name may be for another overload. Then the body is differentiated."""
    no_diff = "no_diff " * may_lack_rule
    outs = (p for p in function.parameters if p.direction == "out")
    body = [f"{p.name} = ({no_diff}{_blank(p.type)}).value;" for p in outs]
    body += [f"return ({no_diff}{_blank(function.result)}).value;"] * (function.result != "void")
    marks = "".join(f"[{attribute.text}] " for attribute in attributes)
    marks += "[Differentiable] " * may_lack_rule
    declared = header(function, function.identifier + STUB)
    return f"{marks}{declared} {{ s2d_no_rule(); {' '.join(body)} }}"


def probe(function: Declared, rule: int, is_interface: Callable[[str], bool]) -> tuple[str, str]:
    """With the statement that asks for its derivative."""
    before, after, arguments = [], [], []
    for port, p in ((PROBE + port, p) for port, p in _ports(function)):
        arguments.append(local := f"s2d_{port}")
        value = _entered(port, f"(no_diff s2d_fetch<{port}, {p.type} >()).value", p.no_diff)
        before.append(f"{p.type} {local}{f' = {value}' * (p.direction != 'out')};")
        if p.direction != "in":
            after.append(_left(port, local, p.type, p.no_diff))
    invoked = f"{arguments.pop(0)}." if function.has_this else ""
    invoked += f"{call(function, function.identifier + STUB, arguments)};"
    # Slang crashes on a backward pass that holds the value of an interface.
    if function.result != "void" and not (rule == BACKWARD_RULE and is_interface(function.result)):
        invoked = f"{function.result} s2d_result = {invoked}"
        no_diff = "no_diff" in function.modifiers
        after.append(_left(PROBE + RESULT, "s2d_result", function.result, no_diff))
    name = f"{function.identifier}_s2dprobe{2 * function.number + rule}"
    own = replace(function, parameters=[], result="void", modifiers={"static"})
    mark, operator = ("Forward", "fwd_diff") if rule == FORWARD_RULE else ("Backward", "bwd_diff")
    body = " ".join((*before, invoked, *after))
    asked = f"{operator}({name}{function.generic_arguments})();"
    return (
        f"[{mark}Differentiable] {header(own, name)} {{ {body} }}",
        f"if (s2d_rule({rule})) {{ {asked} s2d_rule_end(); }}",
    )


def _left(port: int, value: str, type_: str, no_diff: bool) -> str:
    kept = f"no_diff s2d_keep<{port}, {type_} >({value});"
    return kept if no_diff else f"{kept} s2d_leave<{port}>({value});"


def widening(function: Declared, is_interface: Callable[[str], bool]) -> str:
    """Slang narrows a parameter of an interface type to what it is given, but a probe takes any."""
    ports = ((PROBE + port, p) for port, p in _ports(function) if p.direction != "out")
    kept = " ".join(
        f"s2d_keep<{k}, {p.type} >({p.name});" for k, p in ports if is_interface(p.type)
    )
    return f"if (s2d_rule({WIDENING})) {{ {kept} s2d_rule_end(); }}" * bool(kept)


def keeper(
    function: Declared, rules: Sequence[int], is_interface: Callable[[str], bool]
) -> tuple[str, str]:
    """The probes for these rules and the type that asks for them; and a statement to name it."""
    name = f"{function.identifier}_s2dkeeper{2 * function.number + min(rules)}"
    probes, requests = zip(*(probe(function, rule, is_interface) for rule in rules), strict=True)
    generics = f"<{function.generics} >" * bool(function.generics)
    return (
        f"{' '.join(probes)} struct {name}{generics} : IS2DKeeper {function.constraints} "
        f"{{ int unused; void s2d_rules() {{ s2d_keeper<This>(); {' '.join(requests)} }} }};",
        f"s2d_has_rules<{name}{function.generic_arguments} >();",
    )


class Link(NamedTuple):
    declaration: str
    definition: str
    call: str


def link(function: Declared, number: int, statement: str) -> Link:
    """A function through which one module runs a statement in another that imports it."""
    name = f"{function.identifier}_s2dlink{2 * function.number + number}"
    return Link(f"extern void {name}();", f"export void {name}() {{ {statement} }}", f"{name}();")


def derivative(
    function: Declared, step: str, is_real: Callable[[str], bool]
) -> tuple[Declared, str]:
    """A plain function for an operator to be applied to, and its text.

    `step` is "f" for `fwd_diff` of the function, "b" for `bwd_diff`, or BOUND for the method with
    its object as a first parameter.
    """
    is_made = re.search(rf"{SHELL}[fbm]+$", function.name)
    new = replace(function, name=function.identifier + SHELL * (not is_made) + step, is_plain=True)
    new.modifiers = new.modifiers - {"no_diff"} if step == "b" else new.modifiers
    new.number = 4 * function.number + "fbm".index(step) + 10**6
    if step == BOUND:
        object_ = Parameter("s2d_object", "This", "inout" if function.mutates else "in", True)
        new.parameters, new.modifiers = [object_, *new.parameters], new.modifiers | {"static"}
        value = _own(function, object_.name)
    else:
        new.parameters, new.result = _signature(function, step, is_real)
        target = f"{step}wd_diff({_own_shell(function)}{function.generic_arguments})"
        value = f"{target}({', '.join(p.name for p in new.parameters)})"
    body = f" {{ return {value}; }}" if function.body else ";"
    return new, header(new, new.name, more=_override(function)) + body


def _signature(
    function: Declared, step: str, is_real: Callable[[str], bool]
) -> tuple[list[Parameter], str]:
    parameters, result, forward = [], function.result, step == "f"
    has_result = "no_diff" not in function.modifiers and is_real(result)
    for p in function.parameters:
        if p.no_diff or not is_real(p.type):
            parameters += [p] if forward else [p._replace(direction="in")] * (p.direction != "out")
        elif p.direction == "out" and not forward:
            parameters.append(Parameter(p.name, f"S2DDifferential<{p.type} >"))
        else:
            direction = p.direction if forward else "inout"
            parameters.append(Parameter(p.name, f"DifferentialPair<{p.type} >", direction))
    if forward:
        return parameters, f"DifferentialPair<{result} >" if has_result else result
    seed = Parameter(f"s2d_seed{len(parameters)}", f"S2DDifferential<{result} >")
    return parameters + [seed] * has_result, "void"
