"""The import order of the packages, and the confinement of library internals to `backend`."""

import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pymc_compat

ROOT = Path(pymc_compat.__file__).parent
LAYERS = [
    *("shared", "numerics", "io", "inputs", "backend", "inference", "measures", "borrowing"),
    *("operating", "design", "models", "datasets", "plots", "reports", "cli"),
]
BACKEND_LIBRARIES = {"pymc", "pytensor", "nutpie", "bambi"}
# The modules that a user needs to write a model.
MODELING_IMPORTS = {"pymc", "pytensor.tensor"}
INTERNAL_ATTRIBUTE = re.compile(
    r"owner|rvs_to_\w+|values_to_rvs|named_vars_to_dims|compile_\w*(fn|logp)"
)
SYNTAX_TREES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts): ast.parse(path.read_bytes())
    for path in ROOT.rglob("*.py")
}
MODULES = {name.removesuffix(".__init__") for name in SYNTAX_TREES}


def list_imports(module):
    """Return the modules that `module` imports, including imports inside functions."""
    imported = set()
    for node in ast.walk(SYNTAX_TREES[module]):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            names = (f"{origin}.{alias.name}" for alias in node.names)
            imported |= {name if name in MODULES else origin for name in names}
    return imported


def build_import_graph():
    return {name.removesuffix(".__init__"): list_imports(name) & MODULES for name in SYNTAX_TREES}


def get_layer_index(module):
    # The root exports every public name, so only the command may import it.
    name = (module.split(".")[1:] or ["cli"])[0]
    return LAYERS.index("shared" if name == "errors" or name.startswith("_") else name)


def list_modules_outside_backend():
    return [name for name in SYNTAX_TREES if name.split(".")[1] != "backend"]


def test_no_module_imports_a_later_layer():
    violations = [
        (module, imported)
        for module, imports in build_import_graph().items()
        for imported in imports
        if get_layer_index(imported) > get_layer_index(module)
    ]
    assert violations == []


def test_imports_have_no_cycle():
    graph = build_import_graph()
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)


def test_only_backend_imports_library_internals():
    violations = [
        (module, imported)
        for module in list_modules_outside_backend()
        for imported in list_imports(module) - MODELING_IMPORTS
        if imported.partition(".")[0] in BACKEND_LIBRARIES
    ]
    assert violations == []


def test_only_backend_accesses_model_graphs():
    violations = [
        (module, node.lineno, node.attr)
        for module in list_modules_outside_backend()
        for node in ast.walk(SYNTAX_TREES[module])
        if isinstance(node, ast.Attribute) and INTERNAL_ATTRIBUTE.fullmatch(node.attr)
    ]
    assert violations == []


def test_every_public_name_loads_and_is_documented():
    assert [name for name in pymc_compat.__all__ if not getattr(pymc_compat, name).__doc__] == []
