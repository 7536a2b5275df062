"""`act`, and arms that come and go."""

from collections import Counter
from pathlib import Path

import pyarrow.parquet
import pytest

from tests.daily.logs import (
    ARMS,
    DATED,
    LINEAR,
    contexts,
    day,
    read,
    renamed,
    total,
    without,
    write,
)
from tests.runs import contents


@pytest.fixture
def readers(daily):
    """Also trains the model `m`."""
    daily("train", "m", write("a.csv", day(1, 200)), *DATED, *LINEAR, "agent.floor=0.3")
    return write("readers.csv", contexts(day(2, 100)))


def actions(file="out.csv"):
    return [row["action"] for row in read(file)]


def test_it_keeps_the_rows_and_leaves_the_model_as_it_is(daily, readers, tmp_path):
    before = contents(tmp_path / "m")
    assert daily("act", "m", readers, "-o", "new/out.csv")["rows"] == 100
    rows = read("new/out.csv")
    assert without(rows, "action", "propensity", "model_version") == read(readers)
    assert {row["model_version"] for row in rows} == {"1"}
    assert contents(tmp_path / "m") == before


def test_it_draws_afresh_unless_a_seed_is_given(daily, readers):
    def drawn(*more):
        daily("act", "m", readers, "-o", "out.csv", *more)
        return actions()

    assert drawn() != drawn()
    assert drawn("seed=1") == drawn("seed=1") != drawn("seed=2")


def test_the_propensity_is_the_frequency_of_the_draw(daily, readers):
    same = write("same.csv", read(readers)[:1] * 5000)
    daily("act", "m", same, "-o", "out.csv", "seed=0", "--scores")
    rows = read("out.csv")
    assert all(row["propensity"] == row[f"probability:{row['action']}"] for row in rows)
    for arm, count in Counter(actions()).items():
        assert count / 5000 == pytest.approx(float(rows[0][f"probability:{arm}"]), abs=0.02)
    assert {f"score:{arm}" for arm in ARMS} < rows[0].keys()


def test_todays_arms_replace_the_models_and_a_new_one_has_a_chance(daily, readers):
    arms = write("arms.csv", [{"action": "news"}, {"action": "007"}])
    for flags in (("--arms", arms), ("--actions", "news,007")):
        daily("act", "m", readers, "-o", "out.csv", "seed=0", *flags)
        assert set(actions()) == {"news", "007"}


def test_a_row_gets_only_an_arm_that_it_lists(daily, refused, readers):
    offers = ("arts|news", "sport", "") * 30
    file = write("c.csv", [read(readers)[0] | {"offer": offer} for offer in offers])
    more = ("-o", "out.csv", "seed=0", "columns.available=offer", "agent.floor=1")
    daily("act", "m", file, *more)
    assert [set(actions()[n::3]) for n in range(3)] == [{"arts", "news"}, {"sport"}, set(ARMS)]
    assert read("out.csv")[1]["propensity"] in ("1", "1.0")
    assert "line 3, column offer" in refused("act", "m", file, *more, "--actions", "arts,news")
    assert len(actions()) == 90  # The earlier file is whole.


def test_a_list_under_another_name_or_with_an_unknown_arm_is_refused(refused, readers):
    def act(**cell):
        file = write("c.csv", [read(readers)[0] | cell])
        return refused("act", "m", file, "-o", "out.csv", "columns.available=in_stock")

    assert "has no column in_stock. Did you mean instock?" in act(instock="arts")
    assert 'has "artz", which is no arm of the model. Did you mean arts?' in act(in_stock="artz")


def test_its_output_and_a_reward_are_a_log_whatever_the_teams_columns_and_format(daily):
    names = {"action": "Artikel", "reward": "Klick", "propensity": "p", "time": "Zeit"}
    rows = [
        row | {"age": str(row["age"]).replace(".", ","), "p": "0,25", "slot": 1, "offer": ""}
        for row in renamed(day(1), **names)
    ]
    form = {"delimiter": ";", "encoding": "cp1251"}
    settings = [f"columns.{role}={name}" for role, name in names.items()]
    settings += ["columns.id=id", "columns.position=slot", "columns.available=offer"]
    settings += ["columns.separator=semicolon", "columns.decimal=comma", "columns.encoding=cp1251"]
    daily("train", "m", write("a.csv", rows, **form), *settings, *LINEAR)
    bare = [{"age": "31,5", "device": "часы", "member": "yes", "slot": 1, "offer": ""}] * 5
    for reward in ("reward", "Klick"):
        daily("act", "m", write("c.csv", bare, **form), "-o", "out.csv", "--scores")
        out = read("out.csv")
        assert (out[0]["age"], out[0]["device"]) == ("31.5", "часы")
        assert total(daily("train", "m", write("b.csv", [row | {reward: 1} for row in out]))) == 5


def test_an_old_log_as_contexts_is_learned_with_the_new_actions(daily):
    rows = renamed(day(1), action="item", reward="click")
    log = write("a.csv", rows)
    daily("train", "m", log, *DATED, *LINEAR, "columns.action=item", "columns.reward=click")
    daily("act", "m", log, "-o", "out.csv", "--actions", "fresh")
    assert "column click, which is not the reward" in daily.err
    result = daily("train", "m", write("b.csv", [row | {"reward": 7} for row in read("out.csv")]))
    assert (result["arms"], result["days"][0]["reward"]) == (4, 7)


def test_scores_in_a_first_log_are_no_features(daily, readers):
    daily("act", "m", readers, "-o", "out.csv", "--scores")
    log = write("b.csv", [row | {"reward": 1} for row in read("out.csv")])
    found = daily("train", "new", log, *DATED, *LINEAR)["columns"]
    features = [one["column"] for one in found if one["taken_for"].startswith("feature")]
    assert features == ["age", "device", "member"]


def test_a_label_that_is_a_formula_is_escaped_and_read_back(daily, readers):
    daily("act", "m", readers, "-o", "out.csv", "--actions", "=SUM(A1)", "--no-escape")
    assert set(actions()) == {"=SUM(A1)"}
    daily("act", "m", readers, "-o", "out.csv", "--actions", "=SUM(A1)")
    assert set(actions()) == {"'=SUM(A1)"}
    daily("train", "m", write("b.csv", [row | {"reward": 1} for row in read("out.csv")]))
    daily("act", "m", readers, "-o", "out.parquet", "--scores")
    table = pyarrow.parquet.read_table("out.parquet")
    assert "score:=SUM(A1)" in table.column_names
    assert table.schema.field("age").type == "double"


def test_no_contexts_give_a_header(daily, readers):
    daily("act", "m", write("none.csv", [], ["age", "device", "member"]), "-o", "out.csv")
    assert Path("out.csv").read_text() == "age,device,member,time,action,propensity,model_version\n"


def test_it_writes_neither_into_the_model_nor_over_the_contexts(refused, readers):
    assert "inside the model's folder" in refused("act", "m", readers, "-o", "m/out.csv")
    assert "other than that of the contexts" in refused("act", "m", readers, "-o", readers)


def stories(number, **topics):
    """A day on which readers click on stories about sport, and its arms."""
    rows = day(number, 200, arms=list(topics))
    rows = [row | {"reward": int(topics[row["action"]] == "sport")} for row in rows]
    arms = [{"arm": label, "topic": topic} for label, topic in topics.items()]
    return write(f"log{number}.csv", rows), "--arms", write(f"arms{number}.csv", arms)


def test_a_story_that_no_one_has_seen_is_judged_by_its_features(daily, readers):
    files = stories(1, a="sport", b="arts", c="sport", d="arts")
    daily("train", "s", *files, *DATED, *LINEAR, "agent.alpha=0.1")
    daily("act", "s", readers, "-o", "out.csv", "seed=0", *stories(2, x="arts", y="sport")[1:])
    assert actions().count("y") > 90


def test_the_live_arms_are_those_of_the_last_arms_file_and_any_newer(daily, readers):
    daily("train", "s", *stories(1, a="sport", b="arts"), *DATED, *LINEAR)
    daily("train", "s", *stories(2, b="arts", c="sport"))
    daily("train", "s", stories(3, a="sport", e="arts")[0])
    assert "features of 1 arm (e)" in daily.err
    daily("act", "s", readers, "-o", "out.csv", "seed=0", "agent.floor=1")
    assert set(actions()) == {"b", "c", "e"}


def test_without_an_arms_file_an_idle_arm_retires(daily, readers):
    later = write("b.csv", day(9, arms=("news", "fresh")))
    assert daily("train", "m", later, "arms.idle_days=7")["arms"] == 2


def test_a_dated_arms_file_gives_each_day_its_own_features(daily):
    days = [stories(1, a="sport", b="arts"), stories(2, a="arts", b="sport")]
    dated = [row | {"on": f"2026-01-0{n}"} for n in (1, 2) for row in read(f"arms{n}.csv")]
    for files in days:
        daily("train", "each", *files, *DATED, *LINEAR)
    logs, arms = [files[0] for files in days], write("arms.csv", dated)
    daily("train", "once", *logs, "--arms", arms, "arms.time=on", *DATED, *LINEAR)
    each, once = (daily("history", model)["versions"][-1] for model in ("each", "once"))
    assert each["weights_sha256"] == once["weights_sha256"]


def test_an_arms_file_that_could_lose_or_repeat_an_arm_is_refused(daily, refused, readers):
    Path("bare.csv").write_text("arts\nnews\n")
    command = ("act", "m", readers, "-o", "out.csv", "--arms")
    assert "arms.header=0" in refused(*command, "bare.csv")
    daily(*command, "bare.csv", "arms.header=0", "seed=0")
    assert set(actions()) == {"arts", "news"}
    assert "line 3" in refused(*command, write("twice.csv", [{"arm": "a", "x": n} for n in (1, 2)]))


def test_labels_are_written_as_the_team_spells_them(daily, readers):
    daily("train", "n", write("a.csv", day(1, arms=("0.5", "1.0"))), *DATED, *LINEAR)
    daily("train", "n", write("b.csv", day(2, arms=("0.5", "1"))))
    daily("act", "n", readers, "-o", "out.csv", "seed=0", "agent.floor=1")
    assert set(actions()) == {"0.5", "1.0"}
    daily("act", "n", readers, "-o", "out.csv", "--actions", "3.00")
    assert set(actions()) == {"3.00"}


def test_a_model_can_judge_its_own_log_though_the_rows_list_retired_arms(daily, readers):
    offers = ("arts|news|sport", "arts|news")
    rows = [row | {"offer": offers[n % 2]} for n, row in enumerate(read(readers))]
    listing = ("columns.available=offer", "--actions", "arts,news")
    daily("act", "m", write("c.csv", rows), "-o", "out.csv", *listing)
    assert [row["offer"] for row in read("out.csv")[:2]] == ['["arts", "news"]', "arts|news"]
    log = write("b.csv", [row | {"reward": 1} for row in read("out.csv")])
    assert daily("evaluate", "m", log, listing[0])["ips"]["value"] == pytest.approx(1)


def test_rows_that_together_list_more_arms_than_the_limit_are_refused(
    refused, readers, monkeypatch
):
    monkeypatch.setattr("rlfw.logs.settings.MOST_ARMS", 2)
    file = write("c.csv", [read(readers)[0] | {"offer": offer} for offer in ("arts|news", "sport")])
    message = refused("act", "m", file, "-o", "out.csv", "columns.available=offer")
    assert "Column offer of c.csv has over 2 arms" in message


def test_only_arm_columns_that_a_new_model_would_use_are_reported_as_unused(daily, readers):
    labels = [*ARMS, *(f"story{n}" for n in range(60))]
    arms = [{"arm": label, "title": f"On {label}", "topic": "news", "tag": ""} for label in labels]
    daily("train", "s", "a.csv", "--arms", write("arms.csv", arms), *DATED, *LINEAR)
    assert "Column title is left out" in daily.err
    assert "does not use title" not in daily.err
    today = write("today.csv", [row | {"tag": "new", "length": 3} for row in arms[:3]])
    daily("act", "s", readers, "-o", "out.csv", "--arms", today)
    assert "does not use tag, length of" in daily.err
    assert "title" not in daily.err
