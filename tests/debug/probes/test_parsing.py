import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlfw.core.errors import UsageError
from rlfw.core.specs import ArraySpec
from rlfw.debug.probes.condition import Condition
from rlfw.debug.probes.parsing import parse

FIELDS = {"reward": ArraySpec(()), "x": ArraySpec((4,)), "pixels": ArraySpec((2, 3), "uint8")}


def checked(text):
    return Condition(parse(text, "when"), FIELDS)


@pytest.mark.parametrize(
    ("text", "position", "cause"),
    [
        ("", 1, "The condition is empty"),
        ("reward >", 9, "The condition ends too soon"),
        ("reward = 1", 8, "Write == to compare"),
        ("(reward > 0", 1, "The brackets do not pair up"),
        ("reward 1", 8, "The syntax is invalid from here"),
        ("reward > 0 & x > 0", 12, "Write `and`"),
        ("reward == 'a'", 11, "A condition has no text"),
        ("reward > 0; x", 11, "';' is not allowed"),
        ("reward ≥ 0", 8, "is not allowed"),
        ("rewrd > 0", 1, "rewrd is not a field. Did you mean reward?"),
        ("x.mean() > 0", 2, "Attributes are not allowed"),
        ("abs(x).__class__", 7, "Attributes are not allowed"),
        ("1 + __import__(os)", 5, "A condition cannot import"),
        ("import os", 1, "A condition cannot import"),
        ("eval(x)", 1, "eval is not a function"),
        ("abs(x)(x)", 1, "Only fields, numbers"),
        ("1 + (lambda: 1)", 6, "Only fields, numbers"),
        ("[y for y in x]", 1, "Only fields, numbers"),
        ("(y := 1)", 2, "Only fields, numbers"),
        ("reward is None", 1, "Only fields, numbers"),
        ("1 << 99999", 1, "Only fields, numbers"),
        ("mean(x, x)", 1, "mean takes one value."),
        ("x[reward]", 3, "An index must be a whole number"),
        ("0 < x[4]", 5, "the index is beyond the shape [4]"),
        ("1 + (x + pixels)", 6, "the shapes [4] and [2, 3] do not go together"),
        ("reward" + " or reward" * 50, 501, "longer than 500 characters"),
        ("(" * 21 + "x" + ")" * 21, 21, "nested more than 20 deep"),
        ("-" * 400 + "x", 21, "nested more than 20 deep"),
        ("not " * 30 + "x", 81, "nested more than 20 deep"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_condition_is_refused_with_its_position(text, position, cause):
    with pytest.raises(UsageError) as refusal:
        checked(text)
    problem, shown, caret = str(refusal.value).split("\n")
    assert problem.startswith(f"when, position {position}: ")
    assert cause in problem
    if text.isascii():
        assert shown[len(caret) - 1 :][:1] == text[position - 1 : position]


WORDS = """
reward x pixels abs isnan min max mean std any all and or not if else in is lambda for import inf
true None ... 0 1 -1 0.5 1e999 1j 9999999999999999999999 _ __class__
( ) ( ) [ ] , . : := + - * / // % ** < <= == != > = << @ ' " # \\ { } é
"""
TOKENS = [*WORDS.split(), " ", "\n", "\0"]
SIGNS = ["+", "-", "*", "/", "//", "%", "**", "<", "==", "and", "or"]
UNARY = ["-", "not", "abs", "isnan", "min", "std", "sum"]
WELL_FORMED = st.recursive(
    st.sampled_from([*FIELDS, "0", "1", "2.5", "1e999", "9" * 30, "true", "inf"]),
    lambda inner: st.one_of(
        st.builds(
            "({} {} {})".format,
            inner,
            st.sampled_from(SIGNS),
            inner,
        ),
        st.builds("{}({})".format, st.sampled_from(UNARY), inner),
        st.builds("max({}, {})".format, inner, inner),
        st.builds("{}[{}]".format, inner, st.sampled_from(["0", "-9", "1:", "::0", "0, 1", "()"])),
    ),
    max_leaves=8,
)


@pytest.mark.slow
@settings(max_examples=1500)
@given(st.one_of(st.text(), st.lists(st.sampled_from(TOKENS)).map(" ".join), WELL_FORMED))
def test_any_text_is_refused_with_a_position_or_gives_a_truth_for_each_row(text):
    try:
        condition, problem = checked(text), None
    except UsageError as refusal:
        problem = str(refusal)
    if problem:
        assert 1 <= int(re.match(r"when, position (\d+): ", problem)[1]) <= len(text) + 1
        return
    # What passes the check at the start cannot fail on a later value.
    rows = {
        "reward": np.float32([np.nan, -1, 1e38]),
        "x": np.full((3, 4), -np.inf, np.float32),
        "pixels": np.full((3, 2, 3), 255, np.uint8),
    }
    truths = condition(rows, 3)
    assert (truths.dtype, truths.shape) == (bool, (3,))
