"""Imports run one way: down the table of layers in docs/architecture.md."""

import ast
import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
SOURCE = ROOT / "src"


def layers():
    text = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (`.*?`) \|", text.split("## Layers")[1].split("\n## ")[0], re.MULTILINE)
    return {name: at for at, name in enumerate(re.findall(r"`(\w+)`", " ".join(rows)))}


def running(node):
    """The nodes under `node`, but for those that only a type checker reads."""
    if not (isinstance(node, ast.If) and "TYPE_CHECKING" in ast.dump(node.test)):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from running(child)


def imports():
    """Each module, and the modules of ours that it imports anywhere in its code."""
    paths = {
        ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
        for path in SOURCE.rglob("*.py")
    }
    found = {}
    for module, path in paths.items():
        found[module] = set()
        for node in running(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module in paths:
                inner = [f"{node.module}.{alias.name}" for alias in node.names]
                found[module] |= {name if name in paths else node.module for name in inner}
            elif isinstance(node, ast.Import):
                found[module] |= {alias.name for alias in node.names if alias.name in paths}
    return found


def test_no_layer_imports_a_later_one():
    order = layers() | {"__main__": 99}
    # The package itself stands for the public functions.
    rank = lambda module: order[module.split(".")[1]] if "." in module else order["api"]  # noqa: E731
    upward = [(a, b) for a, used in imports().items() for b in used if rank(b) > rank(a)]
    assert len(order) > 10 and upward == []


def test_no_modules_import_each_other():
    graph = imports()
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)
