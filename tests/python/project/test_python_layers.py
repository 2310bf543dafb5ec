"""Which Python module may import which. Imports inside functions and for types count too."""

import ast
import graphlib
import re
from pathlib import Path

PACKAGE = Path(__file__).parents[3] / "python" / "shardkeep"

# From the bottom up. A room imports only from itself and from the rooms before it. Modules that
# define public classes cannot move into a package, because pickles name them.
ROOMS = [
    ["_core", "_errors", "_forks", "_per_process"],
    ["_progress", "_run_results"],
    ["_storage"],
    ["_trees"],
    ["_arguments", "_rules"],
    ["_jax"],
    ["_ray", "_schedules"],
    ["_saving"],
    ["_loading"],
    [
        "_save",
        "_load",
        "_items",
        "_manager",
        "_inspect",
        "_verify",
        "_convert",
        "_export",
        "_copy",
        "ray",
        "__init__",
    ],
    ["_backend"],
    ["orbax"],
    ["_doctor", "_launch"],
    ["__main__"],
]
LEVELS = {name: level for level, room in enumerate(ROOMS) for name in room}


def module_name(source):
    """Without `shardkeep.`, and so "__init__" for that package itself."""
    return ".".join(source.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")


SOURCES = {module_name(source): source for source in sorted(PACKAGE.rglob("*.py"))}


def imports_of(source):
    """The modules of shardkeep that it names."""
    names = set()
    for node in ast.walk(ast.parse(source.read_text())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{source} has a relative import, which this test cannot follow"
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    return {module_of(name) for name in names if name.partition(".")[0] == "shardkeep"}


def module_of(dotted):
    """The module that a dotted name is, or is defined in."""
    name = dotted.partition(".")[2]
    while name and name not in (*SOURCES, "_core"):
        name = name.rpartition(".")[0]
    return name or "__init__"


IMPORTS = {name: imports_of(source) for name, source in SOURCES.items()}
EDGES = [(user, used) for user in IMPORTS for used in sorted(IMPORTS[user])]


def top(name):
    return name.partition(".")[0]


def test_every_module_has_a_room():
    assert {"_core", *map(top, SOURCES)} == set(LEVELS)


def test_imports_point_downward():
    assert [(user, used) for user, used in EDGES if LEVELS[top(used)] > LEVELS[top(user)]] == []


def test_there_is_no_cycle_between_modules():
    graphlib.TopologicalSorter(IMPORTS).prepare()


def test_saving_and_loading_are_apart():
    assert [edge for edge in EDGES if {*map(top, edge)} == {"_saving", "_loading"}] == []


def test_the_facade_imports_one_interface():
    used_by_facade = {used for user, used in EDGES if top(user) == "orbax" != top(used)}
    assert used_by_facade == {"_backend", "_backend.folders"}  # Which `_backend` offers whole.


def test_every_module_says_what_it_is_for():
    trees = {name: ast.parse(source.read_text()) for name, source in SOURCES.items()}
    assert [name for name, tree in trees.items() if not ast.get_docstring(tree)] == []


def test_private_modules_of_jax_are_named_in_one_file():
    private = re.compile(r"\bjax(\.\w+)*\._(?!_)|\bjaxlib\b|from jax[\w.]* import .*\b_")
    users = [name for name, source in SOURCES.items() if private.search(source.read_text())]
    assert users == ["_jax.private_api"]
