"""Columns of lists and of text, for readers and for arms."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import rlfw
from rlfw.tables.fitting import fit_columns
from rlfw.tables.settings import FeatureSettings
from rlfw.tables.table import Table
from tests.daily.logs import ARMS, LINEAR, NEURAL, best_arm, total, weights, write

TAGS = ("golf", "chess", "jazz", "film", "food", "cars", "maps", "hip hop")
WORDS = [a + b for a in ("ro", "ka", "mi", "tu", "se", "lo") for b in ("den", "pal", "vik", "mor")]


def tagged(seed, count=600, tags=TAGS):
    """Sport pays for readers with the first tag, and arts for the others."""
    rng, rows = np.random.default_rng(seed), []
    for _ in range(count):
        own, action = rng.choice(tags, rng.integers(5), False).tolist(), str(rng.choice(ARMS))
        reward = int(action == ("sport" if tags[0] in own else "arts"))
        rows.append({"tags": own, "action": action, "propensity": 1 / 3, "reward": reward})
    return rows


def spelled(rows, spell):
    return [row | {"tags": spell(row["tags"])} for row in rows]


def phrases(count, length=5, seed=0):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS, length, False)).capitalize() for _ in range(count)]


def test_a_list_gives_the_same_model_however_it_is_written(daily):
    rows = tagged(0)
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), "a.parquet")
    Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    spellings = (
        json.dumps,
        str,
        "|".join,
        "; ".join,
        ", ".join,
        lambda t: "|".join(t[::-1]).upper(),
    )
    files = [write(f"{n}.csv", spelled(rows, spell)) for n, spell in enumerate(spellings)]
    for file in ("a.parquet", "a.jsonl", *files):
        found = daily("train", f"m{file}", file, *LINEAR)
        assert found["columns"][0]["taken_for"].startswith("feature: lists of items, 8 so far")
        assert weights(f"m{file}") == weights("ma.parquet")
    assert total(daily("train", "ma.parquet", files[-1])) == 0
    assert best_arm("ma.parquet", tags=["maps", "Golf"]) == "sport"
    assert best_arm("m2.csv", tags="maps|jazz") == best_arm("m2.csv", tags=None) == "arts"


def test_a_later_item_and_a_later_column_of_lists_are_learned(daily):
    first = [{"device": "phone", **row} for row in spelled(tagged(0), "|".join)]
    daily("train", "items", write("a.csv", first), *LINEAR)
    for row in first:
        del row["tags"]
    daily("train", "column", write("b.csv", first[:60]), *LINEAR)
    later = [{"device": "phone", **row} for row in tagged(1, 1500, ("opera", *TAGS[1:]))]
    for model in ("items", "column"):
        daily("train", model, write("c.csv", spelled(later, "|".join)))
        assert best_arm(model, device="phone", tags=["opera", "film"]) == "sport"
        assert best_arm(model, device="phone", tags=["film"]) == "arts"


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("title", phrases(12), "text"),
        ("query", phrases(300, 2) * 3, "text"),
        ("title", [f"{one}, {WORDS[0]} again | Daily" for one in phrases(80)], "text"),
        ("title", [f"東京の{a}は{b}" for a in "天気株価" for b in "上下左右"], "text"),
        ("seen", [f"[{n % 7}, {n % 5}]" for n in range(99)], "list"),
        ("country", ["United States of America", "United Kingdom", "Peru"] * 40, "category"),
        ("place", [f"{word}, {WORDS[n % 3]}land" for n, word in enumerate(WORDS)] * 9, "category"),
        (
            "seen",
            [",".join(str(101 + n * k % 13) for k in (1, 2, 5)[: n % 3 + 1]) for n in range(99)],
            "list",
        ),
        ("price", [f"{17 ** (n % 5 + 1) + n:,}" for n in range(99)], "number"),
        ("day", [f"Apr {n % 28 + 1}, {2019 + n % 3}" for n in range(999)], "category"),
        ("spot", [f"40.{n % 7},40.{n % 11}" for n in range(999)], "category"),
        ("embedding", [str([n % 7 / 10, n % 11 / 10, n / 100]) for n in range(99)], None),
        ("counts", [str([n % 2, n % 3, n % 5, n % 7, 0, 0]) for n in range(99)], None),
        ("full_name", phrases(99, 3), None),
        (
            "when",
            [f"Friday, December {n // 4 + 1}, 2026 at 10:{n % 60} AM" for n in range(99)],
            None,
        ),
        ("vector", [str(np.random.default_rng(n).random(4).tolist()) for n in range(99)], None),
    ],
)
def test_lists_and_text_are_told_from_categories_and_ids(name, cells, kind):
    columns, _ = fit_columns(
        Table.of({name: cells}, "t"), FeatureSettings(), (), None, complete=False
    )
    assert [column.kind for column in columns] == ([kind] if kind else [])


def test_a_later_file_may_join_its_lists_by_another_sign(daily):
    daily("train", "m", write("a.csv", spelled(tagged(0), "|".join)), *LINEAR)
    model = rlfw.load_model("m")
    assert model.act({"tags": "jazz,golf"}).scores == model.act({"tags": "jazz|golf"}).scores
    assert daily("train", "m", write("b.csv", spelled(tagged(1), ",".join)))["unseen"] == {}


def test_the_settings_overrule_what_is_detected():
    table = Table.of({"a": ["1/2", "2"], "b": ["x", "y"], "c": ["p|q", "q|r"]}, "t")
    settings = FeatureSettings(lists=("A",), list_separator="/", text=("b",))
    a, b, c = fit_columns(table, settings, (), None, complete=False)[0]
    assert (a.categories, b.kind, c.kind) == (("1", "2"), "text", "category")


def articles(daily, *settings):
    """Trains on articles of which those with the first word in the title, or golf, pay."""
    rng, titles = np.random.default_rng(0), phrases(60)
    tags = [rng.choice(TAGS, 2, False).tolist() for _ in titles]
    arms = [{"id": n, "title": one, "tags": "|".join(tags[n])} for n, one in enumerate(titles)]
    rows = tagged(0, 3000)
    for row, n in zip(rows, rng.integers(60, size=3000), strict=True):
        pays = (WORDS[0] in titles[n].lower()) + ("golf" in tags[n])
        row |= {"action": n, "propensity": 1 / 60, "reward": pays, "tags": "|".join(row["tags"])}
    daily("train", "m", write("a.csv", rows), "--arms", write("arms.csv", arms), *settings)
    return {
        "id": ["plain", "word", "tag"],
        "title": [f"{WORDS[1]} {WORDS[2]}", f"{WORDS[1]}: “{WORDS[0].upper()}”!", WORDS[1]],
        "tags": ["jazz", "jazz", "jazz|Golf"],
    }


@pytest.mark.parametrize("agent", [LINEAR, (*NEURAL[2:], "agent.updates_per_day=200")])
def test_a_new_article_starts_from_what_its_words_and_tags_have_earned(daily, agent):
    new = articles(daily, *agent)
    scores = rlfw.load_model("m").with_arms(new).act({"tags": ["film"]}).scores
    assert min(scores["word"], scores["tag"]) > scores["plain"] + 0.4


def test_an_export_encodes_lists_and_text_as_the_model_does(daily, cli):
    import tensorflow as tf

    new = articles(daily, *LINEAR)
    new["title"][0] = "Ünïcode 東京 " + "x" * 50 + " ".join(WORDS)
    assert cli("export", "m", "-o", "served").status == 0
    readers, inputs = ["golf| Hip Hop|new", ""], {"arms": new["id"]}
    inputs |= {"tags": readers, "arm_title": new["title"], "arm_tags": new["tags"]}
    served = tf.saved_model.load("served")
    answer = served.signatures["serving_default"](**{k: tf.constant(v) for k, v in inputs.items()})
    model = rlfw.load_model("m").with_arms(new)
    expected = [[model.act({"tags": one}).scores[arm] for arm in new["id"]] for one in readers]
    np.testing.assert_allclose(answer["scores"], expected, atol=1e-5)
