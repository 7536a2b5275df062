import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlfw.debug.probes.condition import Condition
from rlfw.debug.probes.parsing import parse

ROWS = {
    "reward": np.float32([0, 0.1, -2]),
    "done": np.array([False, True, True]),
    "x": np.float32([[1, 2], [3, np.nan], [-5, 0]]),
    "pixels": np.uint8([[[0, 0]], [[200, 100]], [[1, 255]]]),
}


def matches(text, rows=ROWS):
    condition = Condition(parse(text, "when"), dict.fromkeys(rows))
    return np.flatnonzero(condition(rows, len(next(iter(rows.values()))))).tolist()


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("true", [0, 1, 2]),
        ("reward > 0", [1]),
        ("reward == 0.1", [1]),
        ("-3 < reward < 0.05", [0, 2]),
        ("done and not reward > 0", [2]),
        ("done - 1", [0]),
        ("isnan(x)", [1]),
        ("not isfinite(x)", [1]),
        ("abs(x) > 4 or reward > 0", [1, 2]),
        ("all(x > 0)", [0]),
        ("x > 1 and x < 2", []),
        ("x > 1 and reward < 9 and x < 2", []),
        ("x > 1 and pixels < 999 and x < 2", []),
        ("x > 2 and pixels > 150", [1]),
        ("max(x[0:0]) > -inf", []),
        ("mean(x) == 1.5", [0]),
        ("max(x) - min(x) == 5", [2]),
        ("max(reward, x[0]) == -2", [2]),
        ("x[-1] == 2", [0]),
        ("x * reward == 10", [2]),
        ("mean(pixels) == 150", [1]),
        ("std(pixels) == 0", [0]),
        ("sum(pixels) == 300", [1]),
        ("pixels[0, 0] - pixels[0, 1] < 0", [2]),
        ("pixels + 100 > 299", [1, 2]),
        ("isinf(1 / reward)", [0]),
        ("9 ** 9 ** 9 ** 9 > 0", [0, 1, 2]),
    ],
)
def test_a_condition_matches_the_rows_worked_out_by_hand(text, rows):
    assert matches(text) == rows


def _joined(inner, signs):
    return st.tuples(inner, st.sampled_from(signs), inner)


_NUMBERS = st.recursive(
    st.sampled_from(["a", "b", 0, 1, 3]), lambda inner: _joined(inner, "+-*"), max_leaves=4
)
_TRUTHS = st.recursive(
    _joined(_NUMBERS, ["<", "==", ">="]), lambda inner: _joined(inner, ["and", "or"]), max_leaves=3
)


def _text(tree):
    return f"({' '.join(map(_text, tree))})" if isinstance(tree, tuple) else str(tree)


def _naive(tree, row):
    if not isinstance(tree, tuple):
        return row.get(tree, tree)
    x, y = _naive(tree[0], row), _naive(tree[2], row)
    results = {"+": x + y, "-": x - y, "*": x * y, "<": x < y, "==": x == y, ">=": x >= y}
    return (results | {"and": x and y, "or": x or y})[tree[1]]


@settings(max_examples=200)
@given(_TRUTHS)
def test_many_rows_at_once_match_as_each_would_in_plain_python(tree):
    rows = [{"a": a, "b": b} for a in (-2, 0, 1) for b in (0, 3, 20)]
    columns = {
        "a": np.int32([row["a"] for row in rows]),
        "b": np.uint8([row["b"] for row in rows]),
    }
    assert matches(_text(tree), columns) == [n for n, row in enumerate(rows) if _naive(tree, row)]
