"""Build everything that running code can ask of a module, and keep the answers."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..build.options import CallOptions
from ..build.store.base import Store
from ..build.store.bundle import request_key
from ..model import abi
from ..model import signature as sig
from ..model.errors import CompileError, Error
from ..model.leaves import inputs, leaves, outputs, with_this
from ..runtime.functions.function import SlangFunction, instantiate, with_gradients, with_structs
from ..runtime.functions.members import Ambiguous, Lazy, Members
from ..runtime.kernels.geometry import MAX_BLOCK_THREADS
from ..runtime.kernels.passes import Pass
from ..runtime.values.structs import StructValue

Job = tuple[str, Callable[[], None]]

_REGISTERS_PER_BLOCK = 65536
_REGISTER_COUNT = re.compile(rb"\x04\x2f\x08\x00....(....)", re.DOTALL)  # EIATTR_REGCOUNT


class Contents(Store):
    """A store that remembers each request, with its answer or its error."""

    specialises = False

    def __init__(self, source: Store, options: CallOptions, targets: Sequence[str]) -> None:
        self.path, self.signature = source.path, source.signature
        self.answers: dict[tuple[Any, ...], bytes | Error] = {}
        self.failures: dict[str, list[str]] = {}  # by message: what could not be built
        self._source, self._targets, self._checks = source, targets, options.bounds_check
        self._members = Members(self, options)

    def fetch(self, product: str, *arguments: object) -> bytes:
        key = request_key(product, *arguments)
        if key not in self.answers:
            try:
                self.answers[key] = self._source.fetch(product, *arguments)
            except Error as error:
                self.answers[key] = error
        if isinstance(answer := self.answers[key], Error):
            raise answer
        return answer

    def jobs(self, instances: Sequence[str]) -> list[Job]:
        """Each with a title. A name in `instances` that cannot be found raises at once."""
        members = {".".join((*scope, name)): value for scope, name, value in self._members}
        functions = [
            f for x in members.values() if isinstance(x, SlangFunction) for f in x._declared
        ]
        for name in instances:
            functions += self._instance(name, members)
        functions += list(self._methods_of_generics(functions))
        jobs: list[Job] = [
            (name, x.get)
            for name, x in members.items()
            if isinstance(x, Lazy) and not isinstance(x, Ambiguous)
        ]
        for name, cls in self._members.classes.items():
            if issubclass(cls, StructValue) and any(f.has_default for f in cls._slang_type.fields):
                jobs.append((name, partial(self.attempt, "", cls._initial_values)))
        for function in dict.fromkeys(functions):
            # One with a parameter of an interface type is built only for the structs named.
            if not any(isinstance(p.type, sig.Opaque) for p in function.parameters):
                job = partial(self._function, function)
                quiet = partial(self.attempt, "", job)
                jobs.append((_title(function), quiet if _is_rule(function) else job))
        for index, kernel in enumerate(self.signature.functions):
            for target in self._targets if kernel.kind == "kernel" else ():
                jobs.append(
                    (f"{_title(kernel)} for {target}", partial(self._kernel, index, target))
                )
        return jobs

    def generics_left_out(self) -> list[str]:
        """The functions that need `--instantiate`, and were given none."""
        opaque = [
            (*f.scope, f.name)
            for f in self.signature.functions
            if f.kind not in ("kernel", "torch_entry", "stage")
            and any(isinstance(p.type, sig.Opaque) for p in f.parameters)
        ]
        built = {
            re.sub("<.*>", "", ".".join((*key[1].scope, key[1].name)))
            for key in self.answers
            if key[0] == "function"
        }
        return sorted({".".join(path) for path in (*self.signature.generics, *opaque)} - built)

    def require_kernels(self) -> None:
        """A kernel that compiles for no target has an error in its inline CUDA, or lacks a flag."""
        found: dict[int, list[bytes | Error]] = defaultdict(list)
        for key, answer in self.answers.items():
            if key[0] == "kernel" and key[2] == "primal":
                found[key[1]].append(answer)
        for index, answers in found.items():
            errors = [answer for answer in answers if isinstance(answer, CompileError)]
            if errors and not any(isinstance(answer, bytes) for answer in answers):
                title = _title(self.signature.functions[index])
                raise CompileError(f"{title} could be built for no target.\n{errors[0]}")

    def attempt(self, title: str, work: Callable[..., Any], *arguments: Any) -> Any:
        """What `work` returns, or None if it fails. With no title, that is not reported."""
        try:
            return work(*arguments)
        except Error as error:
            if "SLANG2DRJIT_COMPILE_TIMEOUT" in str(error):  # the machine's fault, not the source's
                raise
            if title and title not in self.failures.setdefault(str(error), []):
                self.failures[str(error)].append(title)
            return None

    def _function(self, function: sig.Function) -> None:
        function = function if function.gradients else self.with_globals(function)
        sides = [
            [x for v in side(function) for x in leaves(function, v)] for side in (inputs, outputs)
        ]
        self.fetch("function", function, "primal")
        if any(parameter.has_default for parameter in function.parameters):
            self.attempt(f"{_title(function)} defaults", self.fetch, "defaults", function)
        if all(any(leaf.differentiable for leaf in side) for side in sides):
            for mode in ("forward", "backward"):
                self.attempt(f"{_title(function)} {mode}", self.fetch, "function", function, mode)

    def _kernel(self, index: int, target: str) -> None:
        kernel = self.signature.functions[index]
        primal = Pass(self, index, "primal", False, False, self._checks)
        has_gradients = kernel.differentiable or any(x.differentiable for x in primal.layout.views)
        draws = bool(primal.facts.draws) and has_gradients
        scalars = (
            (False, True) if any(x.differentiable for x in primal.layout.scalars) else (False,)
        )
        # Mode; whether Dr.Jit's AD launches it; scalar derivatives; tape.
        passes = [("primal", False, False, taped) for taped in sorted({False, draws})]
        for mode in ("forward", "backward") if has_gradients else ():
            passes += [(mode, False, False, False), *((mode, True, s, draws) for s in scalars)]
        for one in passes:
            # Nothing says that an unmarked kernel is meant to have a derivative.
            is_meant = one[0] == "primal" or kernel.differentiable
            title = f"{_title(kernel)} {one[0]} for {target}" * is_meant
            self.attempt(title, self._pass, index, target, *one)

    def _pass(
        self, index: int, target: str, mode: abi.Mode, replay: bool, scalars: bool, taped: bool
    ) -> None:
        pass_ = Pass(self, index, mode, replay, scalars, self._checks)
        variant = replace(pass_.variant, taped=taped, indirect_scalars=True)
        code = self.fetch("library" if target == "cpu" else "cubin", variant, target)
        if target.startswith("sm_") and not _fits_every_block(code):
            self.fetch("cubin", replace(variant, block_threads=MAX_BLOCK_THREADS), target)

    def _instance(self, text: str, members: dict[str, Any]) -> Sequence[sig.Function]:
        """`text` has generic arguments, or else the types of a call's arguments."""
        if "grad" not in members and (of := re.fullmatch(r" *grad *\((.*), *(\w+) *\) *", text)):
            return self._gradients(of[1].strip(), of[2], members)
        call = re.fullmatch(r"([^()]+?) *\((.*)\)", text.strip().replace("::", "."))
        if not call:
            found = self._members.instance(text)
            return found._declared if isinstance(found, SlangFunction) else ()
        name, types = call[1], _split_types(call[2])
        declared = members[name]._declared if isinstance(members.get(name), SlangFunction) else ()
        if concrete := [c for f in declared if (c := self._with_structs(f, types))]:
            return concrete
        if exact := [f for f in declared if _types_of(f) == types]:
            return exact
        function, *_ = instantiate(self._members, name, types).functions
        if function.kind == "function":
            return [function]
        return [with_this(function, self._members.struct_named(name.rpartition(".")[0]))]

    def _gradients(self, text: str, wrt: str, members: dict[str, Any]) -> list[sig.Function]:
        """Of each overload that has one."""
        member = members.get(text.replace("::", "."))
        is_plain = isinstance(member, SlangFunction) and member._declared
        functions = member._declared if member and is_plain else self._instance(text, members)
        functions = list(map(self.with_globals, functions))
        attempts = [self.attempt("", with_gradients, f, [wrt]) for f in functions]
        return [*filter(None, attempts)] or [with_gradients(f, [wrt]) for f in functions]

    def _with_structs(self, function: sig.Function, types: Sequence[str]) -> sig.Function | None:
        """None unless it can be called with `types`, and one of them is for an interface."""
        given = [p for p in inputs(function) if p.name != "this"]
        pairs = list(zip(given, types, strict=False))
        fits = len(pairs) == len(types) and all(p.has_default for p in given[len(types) :])
        if not fits or not any(isinstance(p.type, sig.Opaque) for p, _ in pairs):
            return None
        named = self._members.struct_named
        structs = {p.name: named(t) for p, t in pairs if isinstance(p.type, sig.Opaque)}
        return with_structs(function, structs, self._members)

    def _methods_of_generics(self, functions: Sequence[sig.Function]) -> Iterator[sig.Function]:
        """Of every generic struct that was named, or that a function can return."""
        pending, seen = list(functions), set()
        while True:
            for function in pending:
                for variable in outputs(function):
                    self._declare_structs(variable.type)
            classes = [c for c in self._members.classes.values() if c not in seen]
            if not classes:
                return
            seen.update(classes)
            pending = []
            for cls in classes:
                for name, lazy in vars(cls).items():
                    if isinstance(lazy, Lazy):
                        method = self.attempt(f"{cls.__name__}.{name}", lazy.get)
                        pending += method._declared if method else ()
            yield from pending

    def _declare_structs(self, type_: sig.Type) -> None:
        if isinstance(type_, sig.Array):
            self._declare_structs(type_.element)
        elif isinstance(type_, sig.Struct):
            self._members.struct_class(type_)
            for field in type_.fields:
                self._declare_structs(field.type)


def _is_rule(function: sig.Function) -> bool:
    """A custom derivative. Python cannot call one, so nothing is lost by leaving it out."""
    variables = *inputs(function), *outputs(function)
    return any(re.search(r"\bDifferential(Ptr)?Pair<", x.type.name) for x in variables)


def _types_of(function: sig.Function) -> tuple[str, ...]:
    return tuple(p.type.name for p in inputs(function) if p.name != "this")


def _title(function: sig.Function) -> str:
    return f"{function.full_name}()"


def _fits_every_block(cubin: bytes) -> bool:
    counts = [int.from_bytes(count, "little") for count in _REGISTER_COUNT.findall(cubin)]
    return bool(counts) and max(counts) * MAX_BLOCK_THREADS <= _REGISTERS_PER_BLOCK


def _split_types(text: str) -> tuple[str, ...]:
    """At the commas that are not among generic arguments."""
    types, depth = [""], 0
    for letter in text:
        depth += {"<": 1, ">": -1}.get(letter, 0)
        if letter == "," and not depth:
            types.append("")
        else:
            types[-1] += letter
    return tuple(filter(None, map(str.strip, types)))
