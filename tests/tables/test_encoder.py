import json
import logging
from pathlib import Path

import numpy as np
import pytest

from rlfw.core.errors import UsageError
from rlfw.tables import files
from rlfw.tables.encoder import Encoder
from rlfw.tables.fitting import fit_encoder
from rlfw.tables.settings import MOST_CATEGORIES, FeatureSettings
from rlfw.tables.table import Table


def table(**columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    Path("data.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return Table("data.csv")


def encoded(encoder, table):
    return np.concatenate([encoder.encode(chunk) for chunk in table.chunks()])


def kinds(table, **settings):
    encoder = fit_encoder(table, FeatureSettings(**settings))
    return {column.name: column.kind for column in encoder.columns}


def test_codes_and_scaling_stay_on_a_later_day_and_unseen_values_are_counted():
    fitted = fit_encoder(table(x=[1, 3], city=["b", "c"], flat=[7, 7]))
    encoder = Encoder.from_state(json.loads(json.dumps(fitted.get_state())))
    later = table(flat=[9, 7, 7], new=[1, 2, 3], CITY=["a", "c", ""], x=[6, "", 2])
    assert dict(zip(encoder.features, encoded(encoder, later).T.tolist(), strict=True)) == {
        "city=b": [0, 0, 0],
        "city=c": [0, 1, 0],
        "city is missing": [0, 0, 1],
        "city is unseen": [1, 0, 0],
        "flat": [0, 0, 0],
        "flat is missing": [0, 0, 0],
        "x": [4, 0, 0],
        "x is missing": [0, 1, 0],
    }
    assert Encoder.from_state(encoder.get_state()).unseen == {"city": 1}


def test_numbers_are_standardised_over_all_chunks_even_far_from_zero(monkeypatch):
    values = 1e9 + np.arange(300.0) ** 2
    whole = fit_encoder(saved := table(x=values), complete=True)
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", 100)
    assert fit_encoder(saved, complete=True).columns == whole.columns
    rows = encoded(whole, saved)
    assert rows.dtype == np.float32
    np.testing.assert_allclose(rows[:, 0], (values - values.mean()) / values.std(), atol=1e-6)


def test_a_columns_kind_follows_from_all_its_cells(monkeypatch):
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", 1)
    saved = table(a=[1, 2, "more"], b=["Yes", "NA", "no"], c=[10, 20, "05"], d=[1, "?", 2.5])
    assert kinds(saved) == {"a": "category", "b": "boolean", "c": "category", "d": "number"}
    assert kinds(saved, ignore=("A", "b", "c"), categorical=("d",)) == {"d": "category"}


def test_words_for_a_gap_are_categories_among_categories():
    encoder = fit_encoder(table(land=["NA", "None", "ZA"], x=[1, 2, 3]), complete=True)
    assert encoder.features == ["land=NA", "land=None", "land=ZA", "x"]


@pytest.mark.parametrize("cell", ["about 5", "inf", "1e999"])
def test_a_slip_among_numbers_is_refused_with_its_place(cell):
    with pytest.raises(UsageError, match=rf'line 32, column x: "{cell}".*categorical=\[x\]'):
        fit_encoder(table(x=[*range(30), cell]))


def test_what_was_inferred_is_logged_and_ids_are_warned_of(caplog):
    caplog.set_level(logging.INFO)
    rows = range(60)
    saved = table(key=[f"k{n}" for n in rows], n=rows, x=[n * n for n in rows], c=["a", "b"] * 30)
    assert list(kinds(saved)) == ["c", "n", "x"]
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert [warning[:20] for warning in warnings] == [
        "Column key is left o",
        "Column n looks like ",
    ]
    assert "2 numeric columns (n, x); 1 categorical column (c: 2)" in caplog.text


def test_too_many_categories_are_refused_before_the_file_is_read_to_its_end():
    saved = table(user=[f"u{n // 2}" for n in range(2 * MOST_CATEGORIES + 2)])

    def chunks():
        yield from saved.chunks()
        pytest.fail("It read on.")

    with pytest.raises(UsageError, match=r"over 10,000 categories.*ignore=\[user\]"):
        fit_encoder(saved, chunks=chunks())


def test_too_many_features_are_refused():
    values = [f"v{n // 2}" for n in range(15_000)]
    with pytest.raises(UsageError, match="22,500 features, and the limit is 20,000"):
        fit_encoder(table(a=values, b=values, c=values), complete=True)
