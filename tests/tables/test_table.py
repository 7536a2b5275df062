import gzip
import io
import json
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from rlfw.core.errors import UsageError
from rlfw.tables import files, json_lines
from rlfw.tables.fitting import fit_encoder
from rlfw.tables.settings import MAX_COLUMNS, ReadSettings
from rlfw.tables.table import Table

CLEAN = "zip,age,city,member\n007,1.5,Köln,true\n010,,Bonn,false\n007,3.5,Köln,true\n"
RECORDS = [
    {"zip": "007", "age": 1.5, "city": "Köln", "member": True},
    {"member": False, "zip": "010", "city": "Bonn"},
    {"zip": "007", "age": 3.5, "city": "Köln", "member": True},
]
FEATURES = ["age", "age is missing", "city=Bonn", "city=Köln", "member", "zip=007", "zip=010"]
ENCODED = [[-1, 0, 0, 1, 1, 1, 0], [0, 1, 1, 0, 0, 0, 1], [1, 0, 0, 1, 1, 1, 0]]


def table(content, **settings):
    Path("data").write_bytes(content.encode() if isinstance(content, str) else content)
    return Table("data", ReadSettings(**settings))


def column(table, name):
    return [cell for chunk in table.chunks() for cell in chunk.cells(name).to_pylist()]


def numbers(table, name="x"):
    return np.concatenate([chunk.numbers(name) for chunk in table.chunks()]).tolist()


def parquet(records):
    pyarrow.parquet.write_table(pa.Table.from_pylist(records), stream := io.BytesIO())
    return stream.getvalue()


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def zipped(**files):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return stream.getvalue()


def each_line(change):
    return "".join(change(n, line) + "\n" for n, line in enumerate(CLEAN.splitlines()))


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "runs of spaces": each_line(lambda n, line: " " + line.replace(",,", ",NA,")).replace(
        ",", "   "
    ),
    "quotes after spaces": each_line(lambda n, line: '"' + line.replace(",", '", "') + '"'),
    "Excel's sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.encode("utf-16"),
    "joined files": each_line(
        lambda n, line: line if n < 3 else f"\ufeff{CLEAN.split()[0]}\n{line}"
    ),
    "no last line end": CLEAN.strip(),
    "separate accents": CLEAN.replace("ö", unicodedata.normalize("NFD", "ö"), 1),
    "case and spaces": CLEAN.replace("age,city", " AGE ,City").replace("true", " TRUE"),
    "column order": each_line(lambda n, line: ",".join(line.split(",")[::-1])),
    "blank rows": CLEAN.replace("\n", "\n\n  \n,,,\n"),
    "title": "Readers, by city\n\n" + CLEAN,
    "title from a sheet": "Readers,,,\nExported,2024-01-01,,\n,,,\n" + CLEAN,
    "index of pandas": each_line(lambda n, line: f"{n or ''},{line}"),
    "index of R": each_line(lambda n, line: f"{n},{line}" if n else line),
    "separators at the end": each_line(lambda n, line: line + "," * bool(n)),
    "gzip": gzip.compress(CLEAN.encode()),
    "zip": zipped(only=CLEAN),
    "JSON Lines": jsonl(RECORDS),
    "JSON Lines of mixed types": jsonl([RECORDS[0] | {"age": "1.5"}, *RECORDS[1:]]),
    "gzipped JSON Lines": gzip.compress(jsonl(RECORDS).encode()),
    "Parquet": parquet([one | {"__index_level_0__": 5} for one in RECORDS]),
    "gzipped Parquet": gzip.compress(parquet(RECORDS)),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_gives_the_same_rows_however_it_was_saved(form):
    saved = table(FORMS[form])
    encoder = fit_encoder(saved, complete=True)
    assert encoder.features == FEATURES
    assert np.concatenate([encoder.encode(one) for one in saved.chunks()]).tolist() == ENCODED


@pytest.mark.parametrize("block", [1, 12, 10_000])
def test_each_row_knows_its_line_wherever_the_chunks_end(monkeypatch, block):
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", block)
    saved = table('Title\nx,note\n1,a\n\n2,"b\nc"\n,\n3,"d,e"\n4,"f\n\ng"\noops,h\n')
    assert np.concatenate([chunk.lines for chunk in saved.chunks()]).tolist() == [3, 5, 8, 9, 12]
    assert column(saved, "note") == ["a", "b\nc", "d,e", "f\n\ng", "h"]
    with pytest.raises(UsageError, match='data, line 12, column x: "oops" is not a finite number'):
        numbers(saved)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "1,000"], [1234.5, 1000]),
        (["1.234,5", "1.000"], [1234.5, 1000]),
        (["1\N{NO-BREAK SPACE}234,5", "2"], [1234.5, 2]),
        (["0.125", "1.234"], [0.125, 1.234]),
        (["\N{MINUS SIGN}2", "(3)", "4-", "1E3"], [-2, -3, -4, 1000]),
        (["$5", "7 €", "50%"], [5, 7, 0.5]),
        (["1", "n/a", "#DIV/0!", "NaN", ""], [1, *[np.nan] * 4]),
    ],
)
def test_numbers_are_read_as_people_write_them(cells, values):
    np.testing.assert_equal(numbers(table("x;y\n" + "".join(f"{c};a\n" for c in cells))), values)


@pytest.mark.parametrize(
    ("cell", "point", "comma"), [("1,234", 1234, 1.234), ("1.234", 1.234, 1234)]
)
def test_a_number_that_fits_both_decimal_marks_needs_the_setting(cell, point, comma):
    text = f"x;y\n7;a\n{cell};b\n"
    with pytest.raises(UsageError, match=r"line 3, column x.*decimal=point or decimal=comma"):
        numbers(table(text))
    assert numbers(table(text, decimal="point")) == [7, point]
    assert numbers(table(text, decimal="comma")) == [7, comma]


def test_another_column_can_show_the_decimal_mark():
    assert numbers(table("x;y\n1,234;0,5\n")) == [1.234]


@pytest.mark.parametrize(
    ("content", "message", "settings", "name", "cells"),
    [
        ("a;b,c\nd;e,f\n", "separator=comma", {"separator": "comma"}, "c", ["f"]),
        ("5,6\n7,8\n", "header=0", {"header": 0}, "2", ["6", "8"]),
        ("2023,2024\n7,8\n", "header=LINE", {"header": 1}, "2024", ["8"]),
        (
            "a,b\n1,Киев\n".encode("cp1251"),
            "line 2.*encoding=",
            {"encoding": "cp1251"},
            "b",
            ["Киев"],
        ),
        (
            "a,b\n1,Köln\n".encode("cp1252"),
            "line 2.*encoding=cp1252",
            {"encoding": "cp1252"},
            "b",
            ["Köln"],
        ),
        (
            "a,b\n1,x\n".encode("utf-16-le"),
            "line 1.*utf-16-le",
            {"encoding": "utf-16-le"},
            "b",
            ["x"],
        ),
    ],
)
def test_what_is_ambiguous_names_the_setting_that_settles_it(
    content, message, settings, name, cells
):
    with pytest.raises(UsageError, match=message):
        table(content)
    assert column(table(content, **settings), name) == cells


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "line 4 has 3 fields, and the table has 2"),
        ('a,b\n1,2\n3,"4\n5,6\n', "line 3 opens a quote"),
        ("a,b,a\n1,2,3\n", "2 columns named a"),
        ('{"a": 1}\n\n{"a": \n', "line 3 is not a JSON object"),
        (gzip.compress(CLEAN.encode())[:-12], "damaged or cut short"),
        (parquet(RECORDS)[:-20], "Cannot read data as Parquet"),
        (zipped(mimetype="", content=""), "is a spreadsheet"),
        (zipped(one="", two=""), "holds one, two"),
        (bytes(range(256)), "is not text in utf-8"),
        (b"a,b\n" + b"1,2\n" * 300_000 + b"1,\xe9\n", "line 300,002 is not text"),
        ('a,b,c\n1,"x,2\n3,y,4\n5,z",6\n', "line 2 opens a quote that ends on line 4"),
        ("a,b\n1,2\n3,4\nb,a\n5,6\n", "line 4 repeats the header in another order"),
        ("a,b\n1,2\n1,2\n3,4a,b\n5,6\n", "line 4 has 3 fields.*repeats the header"),
        (gzip.compress(b"a,b\n1," + b"x" * 3 * 10**6), "line 2 has over 2,000,000 bytes"),
        (parquet([{"a": "x" * 10**6}] * 3), "row 1, column a: .* over 500,000 bytes"),
        (parquet([{"a": ["x" * 10**6] * 3}]), "a row of over 2,000,000 bytes"),
        ('{"a": 1}\n{"a": 2,}\n{"a": 3}', "line 2 is not a JSON object"),
        ('{"a": 1}\n{"a": {"b": 1}}\n', "line 2 is not a JSON object of the table"),
        ('{"a": 1}\n{"a": 2}{"a": 3}\n', "line 2 .*it has several"),
        ('{"a": ' + "[" * 200 + "]" * 200 + "}", "nested over 100 deep"),
        (",".join(f"c{n}" for n in range(MAX_COLUMNS + 1)), "the limit is 5,000"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_broken_file_is_refused_with_the_cause(content, message):
    with pytest.raises(UsageError, match=message):
        list(table(content).chunks())


def test_a_column_is_found_in_any_case_unless_two_differ_only_in_that():
    saved = table("User  Age,b,B\n1,2,3\n")
    assert [column(saved, saved.find(name)) for name in ("user age", "b", "B")] == [
        ["1"],
        ["2"],
        ["3"],
    ]
    with pytest.raises(UsageError, match=r"no column user_age. Did you mean user age"):
        saved.find("user_age")


def test_ids_that_pandas_turned_into_floats_keep_their_digits():
    saved = table(parquet([{"id": 123456789012345.0}, {"id": float("nan")}]))
    assert column(saved, "id") == ["123456789012345", ""]


@pytest.mark.parametrize("write", [jsonl, parquet])
def test_inner_objects_become_columns_and_lists_become_json(write):
    saved = table(write([{"user": {"age": 3}, "arms": [1, 2]}]))
    assert (column(saved, "user.age"), column(saved, "arms")) == (["3"], ["[1, 2]"])


def test_a_key_that_comes_too_late_is_left_out_with_a_warning(monkeypatch, caplog):
    monkeypatch.setattr(json_lines, "_SAMPLE_LINES", 1)
    monkeypatch.setattr(json_lines, "_INFERRED_LINES", 1)
    assert column(table(jsonl([{"a": 1}, {"a": 2, "b": 3}])), "a") == ["1", "2"]
    assert "line 2: the key b is left out" in caplog.text


def test_a_separator_may_be_any_character():
    assert column(table('a§b\n1§"x§y"\n', separator="§"), "b") == ["x§y"]


def test_lines_of_prose_in_a_quoted_cell_are_one_cell():
    note = "Dear shop,\nit came late, and wet.\nThanks"
    assert column(table(f'id,note,stars\n1,"{note}",2\n2,fine,5\n'), "note") == [note, "fine"]


@pytest.mark.parametrize("block", [1, 10_000])
@pytest.mark.parametrize(
    ("values", "cells"),
    [
        (["2026-01-01T10:00:00+02:00"], ["2026-01-01T10:00:00+02:00"]),
        ([1, 2**70 + 1], ["1", "1180591620717411303425"]),
        ([0.5, float("nan")], ["0.5", ""]),
        ([0.5, 2**60 + 1], ["0.5", "1152921504606846977"]),
        ([1, 2.5, None, "NA", True], ["1", "2.5", "", "NA", "true"]),
        (["", ["a]", "b"], [1, "c"]], ["", '["a]", "b"]', '[1, "c"]']),
    ],
)
def test_json_values_keep_their_text_whatever_else_their_key_has(monkeypatch, block, values, cells):
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", block)
    assert column(table(jsonl({"größe": {"x": value}} for value in values)), "grösse.x") == cells
