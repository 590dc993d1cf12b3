"""The statements that gather and send the runs of one function. See runs.py."""

from collections.abc import Callable, Iterator

from ...ir.nodes import Function, Loop, Value, is_structured
from .runs import Run, find_runs


class RunWriter:
    def __init__(self, function: Function, name_of: Callable[[Value], str]) -> None:
        self._name_of = name_of
        self._names = {run: f"s2d_r{number}" for number, run in enumerate(find_runs(function))}
        self.runs = {add: run for run in self._names for add in run.adds}

    def before(self, loop: Loop) -> Iterator[str]:
        for run, name in self._names.items():
            if run.loop is loop:
                yield _declaration(run, f"{name}_held")

    def after(self, loop: Loop) -> Iterator[str]:
        for run, name in self._names.items():
            if run.loop is loop:
                yield f"s2d_release(({self._gradient(run)}).sizes, {name}_held);"

    def term(self, add: Value) -> Iterator[str]:
        """It stays an ordinary add to the analysis, which must see every index."""
        run = self.runs[add]
        name, gradient, (*at, value) = self._names[run], self._gradient(run), add.args[1:]
        if add is run.adds[0]:
            yield _declaration(run, name)
        term = f"s2d_term({name}, {run.steps.index(run.step(add))}, {self._name_of(value)})"
        yield f"s2d_accumulate<float>({gradient}, {', '.join(map(self._name_of, at))}, {term});"
        if add is run.adds[-1] and not run.waits:
            # A view's `sizes` carry its handle. See rewrite.py.
            others = f"{name}_held, " if run.loop else ""
            others += f"{self._names[run.earlier]}, " if run.earlier else ""
            yield f"s2d_{'hold' if run.loop else 'send'}(({gradient}).sizes, {others}{name});"

    def _gradient(self, run: Run) -> str:
        view = run.adds[0].args[0]
        return f"{'s2d_gradient' * is_structured(view.type)}({self._name_of(view)})"


def _declaration(run: Run, name: str) -> str:
    places = len(run.adds[0].args) - 2
    return f"S2DRun<{places}, {', '.join(f'{step}U' for step in run.steps)}> {name} = {{}};"
