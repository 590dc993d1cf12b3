"""Mark the files of a module: all together, since one may differentiate a function of another."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from ...model.errors import CompileError
from ..declarations import Attribute, Declarations, Declared, identifier
from ..tokens import Edit, apply_edits
from . import (
    instances,
    library,
    operators,
    prototypes,
    setters,
    shells,
    statements,
    unrolling,
    variables,
)
from .attributes import DROPPED, GIVERS, RULES, attribute_edits
from .copies import with_copied_arguments
from .fields import Fields, with_fields_named
from .index import Index, last_name

HAS_OPERATOR = re.compile(r"(?:fwd|bwd)_diff\b|\b__func_extension")
HAS_RULE = re.compile(r"wardDerivative|PrimalSubstitute")
# With these, Slang would merge a call into the code around it.
_HIDE_CALLS = {"ForceInline", "__unsafeForceInlineEarly", "__readNone", "__NoSideEffect"}


class Marking:
    def __init__(self, texts: Mapping[str, str], libraries: Collection[str]) -> None:
        self._libraries = libraries
        texts = variables.with_aliases_marked(texts)
        files = {path: with_fields_named(Declarations(text)) for path, text in texts.items()}
        files |= {p: with_copied_arguments(x) for p, x in files.items() if p not in libraries}
        files = {path: setters.as_methods(declared) for path, declared in files.items()}
        defined = {f.name for declared in files.values() for f in declared.functions if f.body}
        files = {path: prototypes.with_bodies(x, defined) for path, x in files.items()}
        self._files = _with_library_callers(files)
        self._index = Index(self._files)
        self._appended: dict[str, list[str]] = defaultdict(list)
        self.fields = Fields(self._files)
        texts = {path: self._marked(path) for path in texts}
        self.texts = {
            path: f"{text}\n{' '.join(self._appended[path])}" for path, text in texts.items()
        }

    def _marked(self, path: str) -> str:
        declared = self._files[path]
        outline = declared.outline
        bodies = [(f, range(f.body, f.end)) for f in declared.functions if f.body]
        edits = [*statements.loop_bounds(outline), *unrolling.long_loops(outline)]
        for _, body in bodies:
            local = [x for x in declared.local_types if x.start in body]
            own = (k for k in body if not any(k in x for x in local))
            edits += variables.no_diff_variables(outline, own)
        edits += statements.no_diff_calls(outline, [b for f, b in bodies if f.result == "void"])
        edits += statements.calls_within_no_diff(outline, self._index.by_name.keys())
        for use in operators.uses(outline):
            edits += operators.edits(outline, use, self._index.receiver(path, use))
        for function in declared.functions:
            edits += self._function_edits(path, function)
        return apply_edits(outline.text, edits)

    def _function_edits(self, path: str, own: Declared) -> Iterator[Edit]:
        outline = self._files[path].outline
        tokens, body = outline.tokens, outline.words[own.body : own.end] if own.body else []
        function = self._index.with_prototypes(own)
        top, siblings = self._top(path, function) if own.body and not own.is_setter else ([], [])
        must_inline = "static_assert" in body or path in self._libraries
        dropped = DROPPED | _HIDE_CALLS if own.body and (top or not must_inline) else DROPPED
        givers = [self._of_stub(path, own, x) for x in own.attributes if x.name in GIVERS]
        yield from attribute_edits(outline, own, dropped, self._index.types, givers)
        if own.body or own.scope.keyword == "interface":
            siblings += self._shells(function)
        if top and "__intrinsic_asm" in body:  # Slang would skip all else
            name = f"{function.identifier}_s2dasm{function.number}"
            top += f"return {shells.call(function, name)}; }}", shells.header(function, name), "{"
        if top:
            yield tokens[own.body].end, tokens[own.body].end, f" {' '.join(top)}"
        if siblings:
            yield tokens[own.after].end, tokens[own.after].end, f" {' '.join(siblings)}"

    def _of_stub(self, path: str, giver: Declared, attribute: Attribute) -> Attribute:
        """`[BackwardDerivativeOf(f)]` or its kin, for the stub of `f`."""
        name = last_name(attribute.argument)
        before, _, after = attribute.text.rpartition(name)
        if name not in self._index.by_name or ("<" in after and not giver.generics):
            raise CompileError(
                f"{path}:{self._files[path].outline.line(attribute.bracket)}: error: A custom "
                f"derivative has to be for a function of yours, and for all of its instances. "
                f"Write one that calls '{attribute.argument}', and give that the derivative."
            )
        return attribute._replace(text=f"{before}{identifier(name)}{shells.STUB}{after}")

    def _top(self, path: str, function: Declared) -> tuple[list[str], list[str]]:
        """The statements to start its body with, and the functions that those need."""
        top, siblings = self._rules(path, function)
        function = self._index.with_requirements(function)  # a rule keeps the signature as written
        substitutes = [x.argument for x in function.attributes if x.name == "PrimalSubstitute"]
        if substitute := (*substitutes, self._index.substitutes.get(function.number))[0]:
            arguments = ", ".join(p.name for p in function.parameters)
            top.insert(0, f"if (s2d_rule({shells.SUBSTITUTE})) return {substitute}({arguments});")
        flags = ["flat"] * self._index.is_flat(function)
        # [Differentiable] beside a backward rule does not say that the body matches that rule.
        flags += ["forward"] * function.has("ForwardDifferentiable")
        flags += ["backward"] * function.has("Differentiable", "BackwardDifferentiable")
        stops = any(p.no_diff for p in function.parameters) or "no_diff" in function.modifiers
        if top or stops or "flat" in flags or (function.has_this and function.has("NoDiffThis")):
            top.insert(0, shells.head(function, flags))
        return top, siblings

    def _rules(self, path: str, function: Declared) -> tuple[list[str], list[str]]:
        """A stub has to be in the module that gives it a rule, which may import this one."""
        attached = [attribute for attribute in function.attributes if attribute.name in RULES]
        given = self._index.given.get(function.name, {})
        homes = {
            rule: giver for rule, giver in given.items() if self._is_far(path, giver, function)
        }
        homes = dict.fromkeys(given, path) | homes | {RULES[x.name]: path for x in attached}
        is_overloaded = len(self._index.by_name[function.name]) > 1
        top: list[str] = []
        declared: dict[str, list[str]] = defaultdict(list)
        for home in sorted(set(homes.values())):
            rules = sorted(rule for rule in homes if homes[rule] == home)
            keeper, statement = shells.keeper(function, rules, self._index.is_interface)
            stub = shells.stub(function, attached * (home == path), bool(given) and is_overloaded)
            declared[home] += stub, keeper
            for number, instance in enumerate(self._index.instances[function.number], 1):
                keeper, own = shells.keeper(
                    instances.specialised(function, instance, number),
                    rules,
                    self._index.is_interface,
                )
                declared[home].append(keeper)
                statement = f"{instances.only_for(instance, own)} {statement}"
            if home != path:
                link = shells.link(function, rules[0], statement)
                declared[path].append(link.declaration)
                declared[home].append(link.definition)
                statement = link.call
            top.append(statement)
        top += filter(None, [shells.widening(function, self._index.is_interface)] * bool(top))
        siblings = declared.pop(path, [])
        for home, texts in declared.items():
            self._appended[home] += texts
        return top, siblings

    def _is_far(self, path: str, giver: str, function: Declared) -> bool:
        if path == giver or self._index.module_of(path) == self._index.module_of(giver):
            return False
        if not (function.generics or function.scope.path):
            return True
        is_named_there = any(f.name == function.name for f in self._files[giver].functions)
        if not is_named_there:
            raise CompileError(
                f"{path}:{self._files[path].outline.line(function.body)}: error: '{function.name}' "
                f"is generic or a member, so its custom derivative has to be in the same module, "
                f"and not in {giver}."
            )
        return False

    def _shells(self, function: Declared) -> list[str]:
        chains = self._index.targets.get(function.name, ())
        if not chains or (function.name in ("get", "set") and not function.is_plain):
            return []
        if function.generics and (ruled := self._index.instances[function.number]):
            reals = (name for name, type_ in ruled[0].items() if self._index.is_real(type_))
            more = "".join(f" where {name} : IDifferentiable" for name in reals)
            function = replace(function, constraints=function.constraints + more)
        made, found = {"": function}, []
        for chain in sorted(chains):
            if chain[:1] == shells.BOUND and not function.scope.is_type:
                continue
            for end in (end for end in range(1, len(chain) + 1) if chain[:end] not in made):
                inner, step = made[chain[: end - 1]], chain[end - 1]
                made[chain[:end]], text = shells.derivative(inner, step, self._index.is_real)
                found.append(text)
        return found + [
            shells.shell(x, f"{k}f" in made or f"{k}b" in made) for k, x in made.items()
        ]


def _with_library_callers(files: dict[str, Declarations]) -> dict[str, Declarations]:
    defined = {function.name for declared in files.values() for function in declared.functions}
    for number, (path, declared) in enumerate(files.items()):
        outline, suffix = declared.outline, f"_s2dasm{number}"
        uses = [x for x in operators.uses(outline) if library.has(x.name) and x.name not in defined]
        if uses:
            ends = (outline.tokens[use.tokens[0]].end for use in uses)
            text = apply_edits(outline.text, [(end, end, suffix) for end in ends])
            callers = (
                library.callers(name, name + suffix) for name in sorted({x.name for x in uses})
            )
            files[path] = Declarations(f"{text}\n{' '.join(callers)}")
    return files
