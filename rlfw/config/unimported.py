"""Reads the names that a local plugin adds from its text, for commands that must not run it."""

import ast
import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlfw.config.registry import KINDS, Registry
from rlfw.core.settings import Settings


def register_names(path: Path, registry: Registry) -> None:
    """It knows `add` with a literal kind and name, and settings that the plugin declares."""
    nodes = list(_nodes(path))
    classes = {node.name: node for node in nodes if isinstance(node, ast.ClassDef)}
    for node in nodes:
        match node:
            case ast.Call(
                func=ast.Attribute(attr="add"),
                args=[ast.Constant(str(kind)), ast.Constant(str(name)), *rest],
            ) if kind in KINDS:
                given = [*rest[1:], *(one.value for one in node.keywords if one.arg == "settings")]
                schema = _schema(_name(given[0]) if given else "", classes, kind, registry)
                with contextlib.suppress(ValueError, TypeError):
                    registry.add(kind, name, "unimported:part", schema)


def _nodes(path: Path) -> Iterator[ast.AST]:
    for file in sorted(path.rglob("*.py")) if path.is_dir() else [path]:
        with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError):
            yield from ast.walk(ast.parse(file.read_bytes()))


def _name(node: ast.expr) -> str:
    return ast.unparse(node).rpartition(".")[2]


def _schema(
    name: str, classes: dict[str, ast.ClassDef], kind: str, registry: Registry
) -> type[Settings]:
    if not (declared := classes.get(name)):
        known = (base for part in registry.of(kind) for base in part.settings.__mro__)
        return next((one for one in known if one.__name__ == name), KINDS[kind])
    others = {other: node for other, node in classes.items() if other != name}
    base = _schema(_name(declared.bases[0]) if declared.bases else "", others, kind, registry)
    fields = [
        (field, Any, dataclasses.field(default=_default(line.value)))
        for line in declared.body
        if isinstance(line, ast.AnnAssign) and not hasattr(base, field := _name(line.target))
    ]
    return dataclasses.make_dataclass(name, fields, bases=(base,), frozen=True, kw_only=True)


def _default(value: ast.expr | None) -> object:
    match value:
        case ast.Constant(default) | ast.Call(args=[ast.Constant(default), *_]):
            return default
    return ""
