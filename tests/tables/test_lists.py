import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlfw.core.errors import UsageError
from rlfw.tables import files
from rlfw.tables.lists import read_lists
from rlfw.tables.source import normalised, normalised_text
from rlfw.tables.table import Table

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=60)
LABELS = st.text("ab1.0-, |'\"\\[]{}()\n\u00a0e\u0301", max_size=5)


def lists(table, separator=None):
    return [row for c in table.chunks() for row in read_lists(c, "arms", separator).to_pylist()]


def read(*cells, separator=None):
    return lists(Table.of({"arms": cells}, "the log"), separator)


@pytest.mark.parametrize(
    "cell",
    [
        *('["a", "12"]', '["a",12.0,null]', "['a', 12]", "['a'\n '12']", "[a, 12]", "{a,12}"),
        *('{"a",12,NULL}', "('a', 12)", "[np.str_('a'), np.int64(12)]", "a|12", " a ; 12.0 ;"),
        *("array(['a', '12'], dtype=object)", "a,12", '["\\u0061", 12]'),
    ],
)
def test_every_spelling_gives_the_same_labels(cell):
    assert read(cell) == [["a", "12"]]


def test_numbers_may_be_joined_by_spaces():
    assert read("[ 1  2 30]", "[1. 2. 30.]", "1 2  30") == [["1", "2", "30"]] * 3


def test_an_empty_cell_is_null_and_empty_brackets_are_an_empty_list():
    assert read("", "[]", "a", "{}", "[ ]", "", "a") == [None, [], ["a"], [], [], None, ["a"]]
    assert read("") == [None]


def test_the_first_separator_that_the_column_holds_is_taken():
    assert read("a,b;c", "d|e") == [["a,b;c"], ["d", "e"]]
    assert read("a,b;c", '["d|e"]') == [["a,b", "c"], ["d|e"]]
    assert read("New York", "1 2") == [["New York"], ["1 2"]]
    assert read("a,b/c|d", separator="/") == [["a,b", "c|d"]]


def test_a_cell_does_not_depend_on_its_chunk(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", 1)
    (path := tmp_path / "log.tsv").write_text("n\tarms\n1\ta,b\n2\ta,b|c\n3\tc\n")
    assert lists(Table(path)) == [["a,b"], ["a,b", "c"], ["c"]]


def test_joined_labels_may_hold_brackets():
    assert read("[new] a|b [old]", "[x]|[y]") == [["[new] a", "b [old]"], ["[x]", "[y]"]]


def test_postgres_quotes_labels_with_commas_and_quotes():
    assert read(r'{"a, b",c d,"e\"f"}') == [["a, b", "c d", 'e"f']]


@pytest.mark.parametrize(
    "cell", ['["a", "b', "[1, 2", "[[1], [2]]", '[{"id": 1}]', "[1 2 ... 9]", '{"a": 1}']
)
def test_a_broken_or_nested_list_is_refused_with_its_place(cell):
    with pytest.raises(UsageError, match=r"row 3, column arms: .* is not a whole list"):
        read("a", "a", cell)


@SEEDED
@given(st.lists(st.lists(LABELS, max_size=3), min_size=1, max_size=3))
def test_any_labels_come_back_from_json_python_numpy_and_arrow(rows):
    expected = [list(filter(None, map(normalised_text, row))) for row in rows]
    for spell in (json.dumps, repr, lambda row: str(np.array(row, object)), list):
        assert read(*map(spell, rows)) == expected


@SEEDED
@given(st.lists(st.one_of(LABELS, st.sampled_from([" 12.00", "-3.0", "1.50"]))))
def test_one_text_is_normalised_as_an_array_is(values):
    assert normalised(pa.array(values, pa.string())).to_pylist() == [*map(normalised_text, values)]


@pytest.mark.parametrize("rows", [[None, ['a"', "é,"], [], ["b"]], [[1, 2], None, [], [3]]])
def test_lists_in_parquet_and_json_lines_are_spelled_as_in_json(rows, tmp_path):
    pyarrow.parquet.write_table(pa.table({"arms": rows}), tmp_path / "a")
    (tmp_path / "b").write_text("".join(json.dumps({"arms": row}) + "\n" for row in rows))
    for table in (Table(tmp_path / "a"), Table(tmp_path / "b")):
        text = ["" if row is None else json.dumps(row, ensure_ascii=False) for row in rows]
        assert next(table.chunks()).cells("arms").to_pylist() == text
        assert lists(table) == [row and list(map(str, row)) for row in rows]
