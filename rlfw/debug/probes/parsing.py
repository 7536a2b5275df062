"""Reads a probe's condition into a tree that holds only what the condition language allows."""

import ast
import re
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import NoReturn

from rlfw.core.errors import UsageError, suggestion

_MAX_CHARACTERS = 500
_MAX_DEPTH = 20
ELEMENTWISE = ("abs", "isnan", "isinf", "isfinite")
REDUCTIONS = ("min", "max", "mean", "sum", "std", "any", "all")
CONSTANTS = {"true": True, "false": False, "inf": float("inf")}

_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow)
_COMPARISONS = (ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE)
_CHARACTER_HINTS = {
    "&": "Write `and`.",
    "|": "Write `or`.",
    "~": "Write `not`.",
    "^": "Write ** for a power.",
    **dict.fromkeys("\"'", "A condition has no text, and needs no quotes inside."),
}
_TOO_DEEP = f"The condition is nested more than {_MAX_DEPTH} deep."
_EXCERPT = 60  # Characters on either side of a mistake.


@dataclass(frozen=True)
class Parsed:
    """A condition's text and its syntax tree."""

    text: str
    label: str
    """The condition's name in error messages, such as `debug.when`."""
    tree: ast.expr

    def names(self) -> list[ast.Name]:
        """Returns the names that stand for fields, from left to right."""
        nodes = list(ast.walk(self.tree))
        functions = [node.func for node in nodes if isinstance(node, ast.Call)]
        names = (node for node in nodes if isinstance(node, ast.Name) and node not in functions)
        return sorted((n for n in names if n.id not in CONSTANTS), key=lambda n: n.col_offset)

    def refuse(self, offset: int, problem: str) -> NoReturn:
        _refuse(self.text, self.label, offset, problem)

    def check_names(self, known: Collection[str]) -> None:
        for name in self.names():
            if name.id not in known:
                listed = f"There are: {', '.join(known)}."
                advice = suggestion(name.id, known, otherwise=listed)
                self.refuse(name.col_offset, f"{name.id} is not a field. {advice}")


def parse(text: str, label: str) -> Parsed:
    """Parses a condition without running it. A mistake raises `UsageError` with its position."""
    text = re.sub(r"[\t\r\n]", " ", text).strip(" ")
    _check_characters(text, label)
    try:
        with warnings.catch_warnings(action="ignore"):
            parsed = Parsed(text, label, ast.parse(text, mode="eval").body)
    except SyntaxError as error:
        offset = error.offset - 1 if error.offset and error.offset > 0 else len(text)
        _refuse(text, label, min(offset, len(text)), _explain_syntax_error(text, offset))
    _check(parsed, parsed.tree, depth=1)
    return parsed


def _check_characters(text: str, label: str) -> None:
    """Checks length, depth and characters before Python's parser, whose limits are far wider."""
    if len(text) > _MAX_CHARACTERS:
        _refuse(
            text,
            label,
            _MAX_CHARACTERS,
            f"The condition is longer than {_MAX_CHARACTERS} characters.",
        )
    if found := re.search(r"\b(import|__import__)\b", text):
        _refuse(text, label, found.start(), "A condition cannot import.")
    depth = 0
    for offset, character in enumerate(text):
        depth += (character in "([") - (character in ")]")
        if depth > _MAX_DEPTH:
            _refuse(text, label, offset, _TOO_DEEP)
        if not re.fullmatch(r"[-\w ()\[\],.:+*/%<>=!]", character, re.ASCII):
            _refuse(
                text,
                label,
                offset,
                f"{character!a} is not allowed. {_CHARACTER_HINTS.get(character, '')}".strip(),
            )


def _explain_syntax_error(text: str, offset: int) -> str:
    if not text:
        return "The condition is empty. Write one such as reward > 0."
    if text[offset : offset + 1] == "=":
        return "Write == to compare."
    if text.count("(") != text.count(")") or text.count("[") != text.count("]"):
        return "The brackets do not pair up."
    if offset >= len(text):
        return "The condition ends too soon."
    return "The syntax is invalid from here."


def _check(parsed: Parsed, node: ast.expr, depth: int) -> None:
    if depth > _MAX_DEPTH:
        parsed.refuse(node.col_offset, _TOO_DEEP)
    for operand in _operands(parsed, node):
        _check(parsed, operand, depth + 1)


def _operands(parsed: Parsed, node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.Name() | ast.Constant(value=int() | float()):
            return []
        case ast.BoolOp():
            return node.values
        case ast.UnaryOp():
            return [node.operand]
        case ast.BinOp() if isinstance(node.op, _ARITHMETIC):
            return [node.left, node.right]
        case ast.Compare() if all(isinstance(op, _COMPARISONS) for op in node.ops):
            return [node.left, *node.comparators]
        case ast.Subscript():
            indices_of(parsed, node)
            return [node.value]
        case ast.Call(func=ast.Name(id=function)):
            _check_call(parsed, node, function)
            return node.args
        case ast.Attribute(value=owner) | ast.Call(func=ast.Attribute(value=owner)):
            dot = parsed.text.index(".", owner.end_col_offset)
            parsed.refuse(dot, "Attributes are not allowed. Write mean(x), not x.mean().")
    return parsed.refuse(
        node.col_offset,
        "Only fields, numbers, arithmetic, comparisons, and, or, not and functions are allowed.",
    )


def _check_call(parsed: Parsed, call: ast.Call, function: str) -> None:
    if function not in (known := ELEMENTWISE + REDUCTIONS):
        parsed.refuse(
            call.col_offset, f"{function} is not a function. {suggestion(function, known)}"
        )
    several = function in ("min", "max")
    if call.keywords or not call.args or (len(call.args) > 1 and not several):
        wanted = "one value or more" if several else "one value"
        parsed.refuse(call.col_offset, f"{function} takes {wanted}.")


def indices_of(parsed: Parsed, node: ast.Subscript) -> tuple[int | slice, ...]:
    def whole(part: ast.expr) -> int:
        match part:
            case ast.Constant(value=int() as value) if not isinstance(value, bool):
                return value
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant()):
                return -whole(part.operand)
        return parsed.refuse(part.col_offset, "An index must be a whole number or a range, as 0:4.")

    def index(part: ast.expr) -> int | slice:
        if isinstance(part, ast.Slice):
            return slice(*(end and whole(end) for end in (part.lower, part.upper, part.step)))
        return whole(part)

    return tuple(map(index, node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]))


def _refuse(text: str, label: str, offset: int, problem: str) -> NoReturn:
    start = max(0, offset - _EXCERPT)
    shown = "".join(s if s.isprintable() else "?" for s in text[start : offset + _EXCERPT])
    raise UsageError(
        f"{label}, position {offset + 1}: {problem}\n  {shown}\n  {' ' * (offset - start)}^"
    )
