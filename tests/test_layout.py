"""Each part of the package imports only the parts before it, and the compiler never loads Dr.Jit."""

import ast
import graphlib
import importlib.util
from pathlib import Path

import pytest

import slang2drjit

pytestmark = pytest.mark.fast

PACKAGE = Path(slang2drjit.__file__).parent
ORDER = [
    "model",
    "ir",
    "autodiff",
    "frontend",
    "targets",
    "build",
    "runtime",
    "api",
    "mitsuba",
    "cli",
]
# Stored pickles name this module, so it stays at the top.
PART_OF = {"pickling": "api"}


def part_of(module):
    name = [*module.split("."), ""][1]
    return PART_OF.get(name, name)


def imports():
    """Every importing module, with each name that it imports, wherever in the file."""
    for path in PACKAGE.rglob("*.py"):
        names = path.relative_to(PACKAGE.parent).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                relative = "." * node.level + (node.module or "")
                base = importlib.util.resolve_name(relative, ".".join(names[:-1]))
                yield from ((".".join(names), f"{base}.{alias.name}") for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from ((".".join(names), alias.name) for alias in node.names)


def test_every_file_is_in_a_part():
    parts = {part_of(module) for module, _ in imports()}
    assert parts <= {*ORDER, "__init__", "__main__"}


def test_a_part_imports_only_the_parts_before_it():
    backwards = [
        (module, imported)
        for module, imported in imports()
        if part_of(module) in ORDER
        and imported.startswith("slang2drjit.")
        and part_of(imported) not in ORDER[: ORDER.index(part_of(module)) + 1]
    ]
    assert not backwards


def test_no_imports_go_in_a_circle():
    modules = {module for module, _ in imports()}
    order = graphlib.TopologicalSorter()
    for module, imported in imports():
        order.add(module, imported if imported in modules else imported.rpartition(".")[0])
    assert len([*order.static_order()]) >= len(modules)


def test_only_the_runtime_and_later_parts_import_drjit():
    users = {part_of(module) for module, imported in imports() if imported.startswith("drjit")}
    assert "runtime" in users and users <= set(ORDER[ORDER.index("runtime") :])
