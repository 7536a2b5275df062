"""Logs as people save them, and logs with mistakes."""

import datetime
import gzip
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest

from rlfw.tables import files
from tests.daily.logs import BY_ID, DATED, LINEAR, NEURAL, day, total, weights, write
from tests.runs import contents

ROWS = [
    row | {"city": ("Zürich", "Łódź"[1:3], "")[n % 3], "age": row["age"] if n % 7 else None}
    for n, row in enumerate(day(13, 40) + day(14, 40))
]


def respelled(column, spell, rows=ROWS):
    return [row | {column: spell(row[column])} for row in rows]


def dated(form):
    return respelled("time", lambda text: datetime.datetime.fromisoformat(text).strftime(form))


def german():
    rows = dated("%d.%m.%Y %H:%M:%S")
    for column in ("age", "propensity"):
        rows = respelled(column, lambda value: value and str(value).replace(".", ","), rows)
    return write("de.csv", rows, delimiter=";")


def titled():
    lines = Path(write("titled.csv", ROWS)).read_text().splitlines()
    header = ", ".join(lines[0].upper().split(","))
    Path("titled.csv").write_text("\n".join(["Export of clicks", "", header, "", *lines[1:], ""]))
    return "titled.csv"


def typed_rows():
    rows = respelled("member", lambda text: text == "true", respelled("reward", bool))
    return respelled("city", lambda text: text or None, rows)


def parquet():
    rows = respelled("time", datetime.datetime.fromisoformat, typed_rows())
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), "log.parquet", row_group_size=7)
    return "log.parquet"


def json_lines():
    Path("log.jsonl.gz").write_bytes(
        gzip.compress("\n".join(map(json.dumps, typed_rows())).encode())
    )
    return "log.jsonl.gz"


VARIANTS = {
    "german": german,
    "titled": titled,
    "parquet": parquet,
    "json lines": json_lines,
    "utf-16 tabs": lambda: write("log.tsv", ROWS, encoding="utf-16", delimiter="\t"),
    "bom, reversed": lambda: write("bom.csv", ROWS, list(ROWS[0])[::-1], encoding="utf-8-sig"),
    "index": lambda: write("index.csv", [{"": n} | row for n, row in enumerate(ROWS)]),
    "american": lambda: write("us.csv", dated("%m/%d/%Y %I:%M:%S %p")),
}


@pytest.mark.slow_except(variant=["german", "titled", "parquet", "json lines"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_another_form_gives_the_same_model_and_is_known_as_the_same_rows(daily, variant):
    file = VARIANTS[variant]()
    daily("train", "clean", write("clean.csv", ROWS), *DATED, *LINEAR)
    daily("train", "other", file, *DATED, *LINEAR)
    assert weights("other") == weights("clean")
    assert total(daily("train", "clean", file)) == 0


@pytest.mark.slow
def test_the_model_does_not_depend_on_where_the_reader_cuts_a_file(daily, monkeypatch):
    file, settings = write("log.csv", ROWS), (*DATED, *NEURAL, "buffer.capacity=30")
    whole = daily("train", "whole", file, *settings)["days"][1]["estimate"]["dr"]
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", 500)
    cut = daily("train", "cut", file, *settings)["days"][1]["estimate"]["dr"]
    assert weights("cut") == weights("whole")
    assert cut == pytest.approx(whole, rel=1e-4)


def test_an_open_order_of_day_and_month_is_refused_until_a_setting_or_a_file_shows_it(
    daily, refused
):
    def slashed(name, rows):
        return write(name, respelled("time", lambda text: f"{text[8:10]}/01/2026", rows))

    unclear = slashed("a.csv", day(2))
    assert "columns.dates=day_first" in refused("train", "m", unclear, *BY_ID, *LINEAR)
    told = daily("train", "told", unclear, *BY_ID, *LINEAR, "columns.dates=month_first")
    assert told["days"][0]["day"] == "2026-02-01"
    daily("train", "m", slashed("b.csv", day(13)), *BY_ID, *LINEAR)
    assert daily("train", "m", unclear)["days"][0]["day"] == "2026-01-02"


@pytest.mark.parametrize(
    ("column", "cell", "problem"),
    [
        ("reward", "maybe", "is not a reward"),
        ("reward", "inf", "is not a reward"),
        ("reward", "1e40", "is not a reward"),
        ("reward", "NaN", "is no reward"),
        ("reward", "", "is no reward"),
        ("propensity", "0", "is not a propensity"),
        ("propensity", "1.5", "is not a propensity"),
        ("propensity", "-0.2", "is not a propensity"),
        ("propensity", "", "is no propensity"),
        ("action", "", "is not an action"),
        ("id", "", "is not an id"),
        ("time", "2126-01-01", "days ahead"),
        ("age", "old", "is not a finite number"),
    ],
)
def test_a_bad_cell_is_named_and_nothing_is_learned(
    daily, refused, tmp_path, column, cell, problem
):
    daily("train", "m", write("a.csv", day(1)), *BY_ID, *LINEAR)
    before, rows = contents(tmp_path / "m"), day(3)
    rows[40][column] = cell
    message = refused("train", "m", write("b.csv", day(2)), write("c.csv", rows))
    assert f"c.csv, line 42, column {column}" in message
    assert problem in message
    assert contents(tmp_path / "m") == before


def test_a_first_log_with_a_mistake_leaves_no_folder(refused, tmp_path):
    rows = day(1) + [row | {"reward": "x"} for row in day(2)]
    assert "line 62" in refused("train", "m", write("a.csv", rows), *DATED, *LINEAR)
    assert not (tmp_path / "m").exists()


def test_an_action_that_its_row_does_not_list_is_refused(refused):
    rows = [row | {"offer": "arts|news"} for row in day(1)]
    message = refused("train", "m", write("a.csv", rows), *DATED, "columns.available=offer")
    assert 'lacks the row\'s action, "sport"' in message


def test_a_missing_feature_or_file_is_named(daily, refused):
    daily("train", "m", write("a.csv", day(1)), *DATED, *LINEAR)
    header = [name for name in day(2)[0] if name != "age"]
    assert "has no column age" in refused(
        "train", "m", write("b.csv", day(2), header, extrasaction="ignore")
    )
    assert "c.csv does not exist" in refused("train", "m", "c.csv")


def test_a_day_without_rows_is_no_error(daily):
    daily("train", "m", write("a.csv", day(1)), *DATED, *LINEAR)
    Path("empty.jsonl").touch()
    assert not daily("train", "m", write("b.csv", [], list(day(2)[0])), "empty.jsonl")["changed"]


def test_the_logs_in_place_of_the_model_are_refused_and_left_alone(refused, tmp_path):
    file = write("logs/a.csv", day(1))
    for folder in ("logs", file):
        assert "is no daily model" in refused("train", folder, write("b.csv", day(2)))
    assert [entry.name for entry in (tmp_path / "logs").iterdir()] == ["a.csv"]


def test_too_many_arms_or_categories_are_refused(daily, refused):
    rows = [{"device": "desk", "action": n, "reward": 0} for n in range(10_001)]
    assert "over 10,000 arms" in refused("train", "m", write("a.csv", rows), *LINEAR)
    daily("train", "m", write("a.csv", rows[:5]), *LINEAR)
    assert "over 10,000 arms" in refused("train", "m", write("b.csv", rows))
    rows = [{"device": f"d{n}", "action": 1, "reward": 0} for n in range(10_050)]
    assert "over 10,000 categories" in refused("train", "m", write("b.csv", rows))
