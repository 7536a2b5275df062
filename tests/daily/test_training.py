"""Days, and each row exactly once."""

import shutil

import numpy as np
import pytest

import rlfw
from tests.daily.logs import (
    BEST,
    BY_ID,
    DATED,
    LINEAR,
    NEURAL,
    UNDATED,
    contexts,
    day,
    learned,
    state,
    total,
    without,
    write,
)
from tests.runs import contents

MODES = pytest.mark.parametrize(
    "mode", [DATED, BY_ID, UNDATED, ("columns.id=id", "columns.ignore=[time]")]
)
READER = {"age": 40, "member": True}


def best_arm(model, **row):
    scores = rlfw.load_model(model).act(READER | row).scores
    return max(scores, key=scores.get)


@pytest.mark.slow_except(agent=[LINEAR])
@pytest.mark.parametrize("agent", [LINEAR, NEURAL, ("agent=linucb", "buffer=fifo")])
def test_it_learns_the_arm_that_pays_for_each_device(daily, agent):
    daily("train", "m", write("a.csv", day(1, 300) + day(2, 300)), *DATED, *agent)
    model = rlfw.load_model("m")
    for device, arm in BEST.items():
        probabilities = model.act(READER | {"device": device}).probabilities
        assert max(probabilities, key=probabilities.get) == arm
        assert min(probabilities.values()) > 0.005


def test_each_day_is_estimated_before_it_is_learned(daily):
    rows = day(1, 900), day(2, 900)
    first, second = daily("train", "m", write("a.csv", rows[0] + rows[1]), *DATED, *LINEAR)["days"]
    assert (first["day"], first["rows"]) == ("2026-01-01", 900)
    assert first["reward"] == pytest.approx(np.mean([row["reward"] for row in rows[0]]))
    assert first["estimate"]["snips"]["value"] == pytest.approx(first["reward"])  # Uniform.
    assert second["estimate"]["dr"]["value"] > 0.9
    assert second["estimate"]["verdict"] == "better"


def test_days_begin_at_midnight_in_the_zone(daily):
    rows = [row | {"time": row["time"] + "Z"} for row in day(1, 24)]
    result = daily(
        "train", "m", write("a.csv", rows), *DATED, *LINEAR, "columns.timezone=Asia/Tokyo"
    )
    assert learned(result) == {"2026-01-01": 15, "2026-01-02": 9}


def test_without_times_a_day_is_a_file_and_day_2_comes_before_day_10(daily):
    files = [write(f"logs/day{number}.csv", day(number)) for number in (1, 10, 2)]
    order = ["day1.csv", "day2.csv", "day10.csv"]
    assert list(learned(daily("train", "folder", "logs", *UNDATED, *LINEAR))) == order
    assert list(learned(daily("train", "glob", *files, *UNDATED, *LINEAR))) == order


def test_a_folder_named_like_an_override_is_a_folder(daily):
    write("date=2026-01-01/part-0.csv", day(1))
    write("date=2026-01-01/_temporary/part-1.csv", day(2))
    assert total(daily("train", "m", "date=2026-01-01", *DATED, *LINEAR)) == 60


@MODES
def test_the_same_rows_again_change_nothing_under_any_name_or_order(daily, tmp_path, mode):
    daily("train", "m", write("a.csv", day(1)), *mode, *LINEAR)
    before = contents(tmp_path / "m")
    for file in ("a.csv", shutil.copy("a.csv", "b.csv"), write("c.csv", day(1)[::-1])):
        result = daily("train", "m", file)
        assert (result["changed"], result["version"], total(result)) == (False, 1, 0)
    assert contents(tmp_path / "m") == before


@MODES
def test_a_longer_file_gives_only_its_new_rows(daily, mode):
    rows = day(1, 90)
    daily("train", "m", write("a.csv", rows[:60]), *mode, *LINEAR)
    (again,) = daily("train", "m", write("a.csv", rows))["days"]
    assert (again["rows"], again["skipped"]) == (30, 60)
    assert total(daily("train", "m", write("old.csv", rows[:40]))) == 0
    assert state("m")["learner/rows"] == 90


@pytest.mark.parametrize("mode", [DATED, BY_ID])
def test_late_rows_are_learned_once(daily, mode):
    rows = day(1, 70)
    daily("train", "m", write("a.csv", rows[10:] + day(2)), *mode, *LINEAR)
    result = daily("train", "m", write("b.csv", rows[:20] + day(3)))
    assert learned(result) == {"2026-01-01": 10, "2026-01-03": 60}


def test_equal_rows_count_as_often_as_they_occur_in_their_day(daily):
    row = {"time": "2026-01-01", "device": "desk", "action": "news", "reward": 1}
    assert total(daily("train", "m", write("a.csv", [row] * 3), "columns.time=time", *LINEAR)) == 3
    assert total(daily("train", "m", write("a.csv", [row] * 5))) == 2
    assert total(daily("train", "m", write("b.csv", [row | {"time": "2026-01-02"}] * 2))) == 2


def test_a_row_is_known_again_however_its_zero_is_spelled(daily):
    def log(zero):
        return write("a.csv", [row | {"age": zero, "reward": zero} for row in day(1, 5)] + day(2))

    assert total(daily("train", "m", log("0"), *DATED, *LINEAR)) == 65
    assert [total(daily("train", "m", log(zero))) for zero in ("-0.0", "0e0")] == [0, 0]


def test_a_file_that_is_overwritten_each_day_is_a_new_day_though_its_rows_recur(daily):
    def plain(number, count):
        return write("log.csv", without(day(number, count), "id", "time", "age", "member"))

    assert learned(daily("train", "m", plain(1, 40), *LINEAR)) == {"log.csv": 40}
    assert learned(daily("train", "m", plain(2, 400))) == {"log.csv#2": 400}


def test_an_id_column_that_was_not_named_still_tells_rows_apart(daily):
    rows = [row | {"time": row["time"][:10]} for row in without(day(1, 120), "age")]
    daily("train", "m", write("a.csv", rows[:60]), "columns.time=time", *LINEAR)
    assert "Column id is left out" in daily.err
    assert total(daily("train", "m", write("b.csv", rows[60:]))) == 60


def test_ids_that_start_again_each_day_are_refused_and_a_stray_repeat_is_a_warning(daily, refused):
    first = day(1)
    daily("train", "m", write("a.csv", first), *BY_ID, *LINEAR)
    reused = [row | {"id": old["id"]} for row, old in zip(day(2), first, strict=True)]
    assert "60 rows with the id of another" in refused("train", "m", write("b.csv", reused))
    assert total(daily("train", "m", write("b.csv", reused[:1] + day(2)[1:]))) == 59
    assert "1 row with the id of another" in daily.err


def test_ids_keep_their_leading_zeros(daily):
    ids = ("7", "07", "007")
    rows = [row | {"id": name} for row, name in zip(day(1, 3), ids, strict=True)]
    assert total(daily("train", "m", write("a.csv", rows), *BY_ID, *LINEAR)) == 3


@pytest.mark.slow
def test_a_call_a_day_gives_the_model_of_one_call_with_late_rows_and_new_values(daily):
    later = BEST | {"watch": "travel"}
    files = [
        write("logs/c.csv", day(1, 80)[:70]),
        write("logs/b.csv", day(2)),
        write("logs/a.csv", day(1, 80)[70:] + day(3, 60, later, ("news", "travel"))),
    ]
    settings = (*DATED, *NEURAL, "agent.discount=0.9", "agent.memory=100", "buffer.capacity=25")
    for file in files:
        daily("train", "each", file, *settings)
    daily("train", "once", "logs", *settings)
    of_last_call = {"intake/stamps": 0, "record/insights": 0}
    np.testing.assert_equal(*(state(model) | of_last_call for model in ("each", "once")))


@pytest.mark.parametrize("count", [1, 7, 1001])
def test_a_day_is_learned_in_full_whatever_the_buffer_holds(daily, count):
    file, sums = write("a.csv", day(1, count)), []
    for capacity in (5, 5000):
        daily("train", f"m{capacity}", file, *DATED, *LINEAR, f"buffer.capacity={capacity}")
        sums.append(state(f"m{capacity}")["learner/agent/regression/gram"].sum(axis=0))
    np.testing.assert_allclose(*sums, atol=1e-9)
    assert sums[0][-1, -1] == count


def test_new_categories_get_places_and_old_codes_and_scales_stay(daily):
    daily("train", "m", write("a.csv", day(1)), *DATED, *LINEAR)
    age, device, _ = state("m")["schema/columns"]
    rows = day(2, 400, {"watch": "news", "car": "arts"})
    rows[0]["device"] = "typo"
    result = daily("train", "m", write("b.csv", [row | {"age": row["age"] + 9} for row in rows]))
    now = state("m")["schema/columns"]
    assert now[0] == age
    assert now[1]["categories"][:3] == device["categories"] == ["desk", "phone", "tablet"]
    assert result["unseen"] == {"device": 1}
    assert (best_arm("m", device="watch"), best_arm("m", device="car")) == ("news", "arts")


def test_a_column_that_is_constant_on_the_first_day_can_matter_later(daily):
    days = [
        [row | {"holiday": holiday} for row in day(number, 200, {"desk": arm})]
        for number, holiday, arm in ((1, 0, "news"), (2, 1, "sport"))
    ]
    daily("train", "m", write("a.csv", days[0] + days[1]), *DATED, *LINEAR)
    assert [best_arm("m", device="desk", holiday=flag) for flag in (0, 1)] == ["news", "sport"]


def test_a_stub_of_a_first_day_does_not_decide_the_columns_alone(daily):
    daily("train", "m", write("a.csv", day(1, 1) + day(2)), *DATED, *LINEAR)
    assert state("m")["schema/columns"][1]["categories"] == ["desk", "phone", "tablet"]


@pytest.mark.slow_except(agent=[LINEAR])
@pytest.mark.parametrize("agent", [LINEAR, (*NEURAL, "agent.exploration=ucb")])
def test_the_agent_grows_when_many_arms_come_and_keeps_what_it_knew(daily, agent):
    daily("train", "m", write("a.csv", day(1, 600)), *DATED, *agent)
    many = [row | {"action": f"n{n}", "reward": 0} for n, row in enumerate(day(2, 300))]
    assert daily("train", "m", write("b.csv", many))["arms"] == 303
    assert np.sum(state("m")["learner/agent/slots/last_row"] >= 0) == 303
    assert best_arm("m", device="desk") == "news"


def test_a_log_of_actions_and_rewards_alone_is_a_plain_bandit(daily):
    rows = without(day(1, 90, {"desk": "news"}), "id", "time", "age", "device", "member")
    (only,) = daily("train", "m", write("a.csv", without(rows, "propensity")), *LINEAR)["days"]
    assert only["estimate"]["ips"]["value"] is None
    assert "no_propensities" in [one["code"] for one in only["estimate"]["warnings"]]
    assert rlfw.load_model("m").act({}).probabilities["news"] > 0.9


def test_settings_are_saved_may_be_repeated_and_only_some_may_change(daily, refused):
    daily("train", "m", write("a.csv", day(1)), *DATED, *LINEAR, "seed=3")
    file = write("b.csv", day(2))
    for change in ("agent=linucb", "seed=4", "columns.time=null", "columns.features=[age]"):
        assert "cannot apply to this model" in refused("train", "m", file, change)
    assert "Did you mean columns.reward?" in refused("train", "m", file, "reward=click")
    daily("train", "m", file, *DATED, *LINEAR, "seed=3", "agent.floor=0.3")
    assert daily("history", "m")["versions"][-1]["config"]["agent"]["floor"] == 0.3


def test_init_gives_the_uniform_policy_and_fixes_the_columns(daily, refused):
    sample = write("sample.csv", contexts(day(1)))
    made = daily("init", "m", sample, "--actions", "a,b,c,d", "columns.features=[age]", *LINEAR)
    assert {"column": "device", "taken_for": "ignored"} in made["columns"]
    choice = rlfw.load_model("m").act({"age": 30})
    assert (choice.propensity, choice.model_version) == (0.25, 0)
    assert "is a model already" in refused("init", "m", sample, "--actions", "a,b")
    assert total(daily("train", "m", write("a.csv", day(1)), *BY_ID)) == 60


def test_it_warns_of_unnamed_roles(daily):
    rows = [row | {"pscore": 0.5} for row in day(1)]
    daily("train", "m", write("a.csv", without(rows, "propensity")), *LINEAR)
    assert "set columns.propensity=pscore" in daily.err
    assert "set columns.time=time" in daily.err
