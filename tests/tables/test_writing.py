import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlfw.core.errors import UsageError
from rlfw.tables.lists import read_lists
from rlfw.tables.table import Table
from rlfw.tables.writing import table_writer

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=80)
NAMES = [f"a.{kind}{gz}" for kind in ("csv", "tsv", "parquet", "jsonl") for gz in ("", ".gz")]
TEXT = st.text("'=+-@1.e a,;|\t\n\"{é\\", min_size=1, max_size=6).filter(str.strip)


def written(name, *tables, **options):
    with table_writer(stream := io.BytesIO(), name, **options) as write:
        for table in tables:
            write(pa.table(table))
    return stream.getvalue()


@pytest.fixture(scope="module")
def reopened(tmp_path_factory):
    def reopen(name, *tables):
        (path := tmp_path_factory.getbasetemp() / name).write_bytes(written(name, *tables))
        return Table(path)

    return reopen


def cells(table):
    return {
        table.written_name(name): [c for k in table.chunks() for c in k.cells(name).to_pylist()]
        for name in table.names
    }


@pytest.mark.parametrize("name", NAMES)
def test_successive_tables_are_read_back_from_equal_bytes(name, reopened):
    table = pa.table({"s": ['a"\n', None], "f": [None, 0.5], "i": [2**62, -1], "b": [True, None]})
    tables = (table.slice(0, 0), table.slice(0, 1), table.slice(1))
    expected = {"s": ['a"', ""], "f": ["", "0.5"], "i": [str(2**62), "-1"], "b": ["true", ""]}
    assert cells(reopened(name, *tables)) == expected
    assert written(name, *tables) == written(f"other-{name}", *tables)


@pytest.mark.parametrize("name", NAMES[::2])
def test_floats_come_back_exactly(name, reopened):
    rng = np.random.default_rng(0)
    values = np.append(rng.normal(size=1500) * 10.0 ** rng.integers(-300, 90, 1500), np.nan)
    table = reopened(name, {"x": values[:1200]}, {"x": values[1200:]})
    np.testing.assert_array_equal(next(table.chunks()).numbers("x"), values)


def test_csv_is_plain_utf8_with_quotes_only_where_needed():
    table = {"arm": ["Köln Süd", 'a,"b"'], "p": [0.25, None]}
    expected = 'arm,p\nKöln Süd,0.25\n"a,""b""",\n'.encode()
    assert written("out.csv", table) == written("out.txt", table) == expected
    assert gzip.decompress(packed := written("OUT.CSV.GZ", table)) == expected
    assert packed[4:8] == bytes(4), "the time of writing"


def test_json_lines_are_strict_json():
    lines = written("a.ndjson", {"x": [np.nan, -np.inf], "s": ["=\x01", None]}).splitlines()
    assert list(map(json.loads, lines)) == [{"x": None, "s": "=\x01"}, {"x": "-inf", "s": None}]


def test_formulas_get_an_apostrophe_and_numbers_do_not():
    table = {"=h": ["=1+1", "@a", "-x", "+1+1", "'=a", "'a", "-1.5", "+3e2", "-", "--", "'-1"]}
    escaped = "'=h '=1+1 '@a '-x '+1+1 ''=a 'a -1.5 +3e2 - -- '-1"
    assert written("a.csv", table).decode().split() == escaped.split()
    assert written("a.csv", table, escape=False).decode().split() == ["=h", *table["=h"]]


@SEEDED
@given(st.data(), st.sampled_from(["a.csv", "a.tsv", "a.jsonl"]), st.integers(1, 4))
def test_any_names_and_labels_come_back(reopened, data, name, rows):
    names = st.lists(TEXT, min_size=1, max_size=3, unique_by=lambda name: " ".join(name.split()))
    column = st.lists(TEXT, min_size=rows, max_size=rows)
    table = {name.strip(): data.draw(column) for name in data.draw(names)}
    expected = {name: [cell.strip() for cell in column] for name, column in table.items()}
    assert cells(reopened(name, table)) == expected


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
@pytest.mark.parametrize(
    "table",
    [
        {"the arm": ["a b", "c d"]},
        {"arm": ["a;b;c", "d;e;f"]},
        {"arm": ["arm"]},
        {"a;b": ["1;2"], "c;d": ["3;4"]},
        {"n": ["1", "2"], "text": ["a;b\n" * 700 + "c", "d|e\n" * 700 + "f"]},
        {"2025": ["1"], "2026": ["2"]},
        {"PAR1": ["1"], "b": ["2"]},
        {"a": pa.array([], pa.string()), "b": pa.array([], pa.string())},
    ],
)
def test_tables_that_invite_a_wrong_layout_come_back(name, table, reopened):
    assert cells(reopened(name, table)) == pa.table(table).to_pydict()


def test_labels_inside_a_joined_cell_come_back(reopened):
    rows = [["=a", "'=b", "-1"], ["'=b", "=a"], ["-1", "-2"], ["'-1", "@c"]]
    chunk = next(reopened("a.csv", {"arms": ["|".join(row) for row in rows]}).chunks())
    assert read_lists(chunk, "arms", "|").to_pylist() == rows


def test_a_file_that_quotes_every_row_and_has_no_header_is_still_refused(tmp_path):
    (path := tmp_path / "a.csv").write_text('"1","2.5"\n"3","4.5"\n')
    with pytest.raises(UsageError, match="looks like data"):
        Table(path)


@pytest.mark.parametrize("name", ["a.xlsx", "a.XLS", "a.json", "a.json.gz", "a.csv.zip"])
def test_a_format_that_cannot_be_written_is_refused_with_another(name):
    with pytest.raises(UsageError, match=rf"Cannot write {name} .* End its name in \."):
        written(name)
