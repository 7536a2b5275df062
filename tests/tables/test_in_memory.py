import datetime
import decimal
import uuid

import numpy as np
import pyarrow as pa
import pytest

from rlfw.core.errors import UsageError
from rlfw.tables import columnar
from rlfw.tables.table import Table

COLUMNS = {"City": [" Köln", None, None], "age": [1.5, 2.0, None]}


class Frame:
    def __arrow_c_stream__(self, requested_schema=None):
        return pa.table(COLUMNS).__arrow_c_stream__(requested_schema)


def cells(data):
    table = Table.of(data, "the contexts")
    return {n: [c for k in table.chunks() for c in k.cells(n).to_pylist()] for n in table.names}


@pytest.mark.parametrize(
    "data",
    [
        COLUMNS,
        pa.table(COLUMNS),
        pa.record_batch(COLUMNS),
        Frame(),
        {"City": pa.chunked_array([["Köln"], [None, None]]), "age": np.array([1.5, 2, np.nan])},
        [{"City": "Köln", "age": np.float32(1.5)}, {"age": np.int64(2), "City": np.nan}, {}],
    ],
)
def test_every_form_gives_the_same_cells_and_keeps_empty_rows(data):
    assert cells(data) == {"city": ["Köln", "", ""], "age": ["1.5", "2", ""]}


def test_each_value_of_a_mixed_column_is_spelled_as_it_would_be_alone():
    noon = datetime.datetime(2026, 12, 25, 12)
    spellings = [
        ("a", "a"),
        (True, "true"),
        (np.bool_(False), "false"),
        (1, "1"),
        (2**70, "1180591620717411303424"),
        (np.float32(0.1), "0.1"),
        (float("nan"), ""),
        (decimal.Decimal("1.50"), "1.50"),
        (noon, "2026-12-25 12:00:00.000000"),
        (noon.replace(tzinfo=datetime.UTC), "2026-12-25 12:00:00.000000Z"),
        (noon.date(), "2026-12-25"),
        (np.datetime64("2026-12-25T12"), "2026-12-25 12:00:00.000000"),
        (np.datetime64("NaT", "s"), ""),
        (["a", np.int64(1)], '["a", 1]'),
        (np.array([1, 2]), "[1, 2]"),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    ]
    assert cells({"x": [value for value, _ in spellings]})["x"] == [text for _, text in spellings]


def test_inner_mappings_become_columns():
    rows = [{"user": {"age": 3}}, {"user": None}]
    assert cells(rows) == cells(pa.Table.from_pylist(rows)) == {"user.age": ["3", ""]}


def test_a_fault_names_the_title_and_the_row_in_any_chunk(monkeypatch):
    monkeypatch.setattr(columnar, "_BLOCK_CELLS", 2)
    _, second = Table.of({"x": [1, 2, "many"]}, "the contexts").chunks()
    with pytest.raises(UsageError, match='the contexts, row 3, column x: "many"'):
        second.numbers("x")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a.csv", "type str"),
        (None, "type NoneType"),
        (np.zeros((2, 2)), "type ndarray"),
        (pa.chunked_array([[1]]), "type ChunkedArray"),
        ([{"a": 1}, [1]], "row 2 is of type list"),
        ({"a": "text"}, "column a is one str"),
        ({"a": np.float64(1)}, "column a is one float64"),
        ({"a": [1], "b": [1, 2]}, "column b has 2 values, and column a has 1"),
        ([], "is empty"),
    ],
)
def test_anything_else_is_refused(data, message):
    with pytest.raises(UsageError, match=message):
        Table.of(data, "the contexts")


def test_a_table_has_the_columns_that_it_would_find():
    table = Table.of({"Home  Town": [1], "x": [1], "X": [1]}, "the contexts")
    assert [table.has(name) for name in (" home TOWN", "X", "town")] == [True, True, False]
