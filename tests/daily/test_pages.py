"""Pages of several slots: filling them, and learning and estimating from their logs."""

import itertools
from collections import Counter

import numpy as np
import pytest

import rlfw
from rlfw.core.types import Decision
from rlfw.daily.pages import slot_propensities
from tests.daily.logs import LINEAR, read, total, write

ARMS = ("a", "b", "c", "d", "e")
RATES = {"phone": (0.8, 0.6, 0.4, 0.2, 0.1), "desk": (0.1, 0.2, 0.4, 0.6, 0.8)}
ATTENTION = (1, 0.6, 0.3)


def readers(count, **more):
    return [{"device": ("phone", "desk")[n % 2], **more} for n in range(count)]


def click_rate(row):
    return RATES[row["device"]][ARMS.index(row["action"])] * ATTENTION[int(row["slot"]) - 1]


@pytest.fixture
def play(daily):
    """Makes a uniform model. The function fills pages with it, and returns their rewarded rows."""
    sample = write("readers.csv", readers(40))
    daily("init", "m", sample, "--actions", ",".join(ARMS), *LINEAR, "agent.floor=0.4")

    def played(seed, pages=1500, *options):
        contexts = write("readers.csv", readers(pages))
        daily("act", "m", contexts, "--slots", 3, "-o", "out.csv", f"seed={seed}", *options)
        rng = np.random.default_rng(seed)
        return [row | {"reward": int(rng.random() < click_rate(row))} for row in read("out.csv")]

    return played


def test_a_page_has_no_repeats_and_each_propensity_is_that_given_the_slots_above(play, daily):
    first = play(0, 300)
    assert [(row["slot"], float(row["propensity"])) for row in first[:3]] == [
        ("1", pytest.approx(1 / 5)),
        ("2", pytest.approx(1 / 4)),
        ("3", pytest.approx(1 / 3)),
    ]
    daily("train", "m", write("a.csv", first))
    pages = [list(rows) for _, rows in itertools.groupby(play(1, 20_000), lambda r: r["slate_id"])]
    assert {len({row["action"] for row in page}) for page in pages} == {3}
    of_phones = [page for page in pages if page[0]["device"] == "phone"]
    counts = Counter(tuple(row["action"] for row in page) for page in of_phones)
    for page in of_phones[:200]:
        expected = len(of_phones) * np.prod([float(row["propensity"]) for row in page])
        assert abs(counts[tuple(row["action"] for row in page)] - expected) < 4 * expected**0.5 + 2


def test_a_slots_propensity_is_that_of_being_passed_over_and_then_drawn():
    top = Decision(np.array([7]), probabilities=np.array([[0.5, 0.3, 0.2]]))
    second = Decision(np.array([9]), probabilities=np.array([[0, 0.6, 0.4]]))
    found = slot_propensities([top, second], np.array([7, 8, 9]))
    np.testing.assert_allclose(found, [[0.5, 0.8 * 0.4]])


@pytest.mark.parametrize("dropped", [(), ("slot_propensity",)])
def test_estimates_hold_the_truth_of_a_page_with_position_effects(play, daily, dropped):
    daily("train", "m", write("a.csv", play(0)))
    truth = np.mean([*map(click_rate, play(9, 20_000))])
    for version in (0, 1):
        rows = play(1, 4000, "--version", version)
        rows = [{k: v for k, v in row.items() if k not in dropped} for row in rows]
        np.random.default_rng(0).shuffle(rows)
        found = daily("evaluate", "m", write("b.csv", rows), "--against", "uniform")
        for estimate, value in ((found["dr"], truth), (found["against_dr"], 0.42 * 1.9 / 3)):
            assert estimate["value"] == pytest.approx(value, abs=0.02)
            assert estimate["low"] < value < estimate["high"]
        assert (found["verdict"], found["warnings"]) == ("better", [])


def test_a_slots_effect_is_not_confused_with_the_policys_choice_of_it(play, daily):
    for seed in range(4):
        daily("train", "m", write(f"{seed}.csv", play(seed)))
    scores = rlfw.load_model("m").act({"device": "phone"}).scores
    expected = np.array(RATES["phone"]) * np.mean(ATTENTION)
    np.testing.assert_allclose([scores[arm] for arm in ARMS], expected, atol=0.04)


def test_each_slot_has_an_id_by_which_its_late_reward_finds_it(daily):
    sample = write("readers.csv", [row | {"visit": f"v{n}"} for n, row in enumerate(readers(40))])
    settings = ("columns.id=visit", "rewards.window_hours=0", "columns.position=place", *LINEAR)
    daily("init", "m", sample, "--actions", "a,b,c", *settings)
    daily("act", "m", sample, "--slots", 2, "-o", "out.csv")
    rows = [(row["visit"], row["slate_id"], row["place"]) for row in read("out.csv")]
    assert rows[:3] == [("v0:1", "v0", "1"), ("v0:2", "v0", "2"), ("v1:1", "v1", "1")]
    found = daily("train", "m", "out.csv", "--rewards", write("r.csv", [{"visit": "v3:2"}]))
    assert (total(found), found["days"][0]["reward"]) == (80, 1 / 80)


def test_python_fills_a_page_as_the_command_does(play, daily):
    daily("train", "m", write("a.csv", play(0, 200)))
    model, written = rlfw.load_model("m"), play(5, 1)
    page = model.act({"device": "phone"}, slots=3, seed=5)
    table = model.act_table([{"device": "phone"}], slots=3, seed=5)
    for name in ("propensity", "slot_propensity"):
        expected = pytest.approx([float(row[name]) for row in written])
        assert [getattr(one, name) for one in page] == table[name].to_pylist() == expected
    assert [len(one.probabilities) for one in page] == [5, 4, 3]
    with pytest.raises(rlfw.UsageError, match="6 slots"):
        model.act({"device": "phone"}, slots=6)


def test_a_page_that_cannot_be_filled_or_read_is_refused(play, refused):
    acting = ("act", "m", "readers.csv", "-o", "out.csv", "--slots")
    assert "6 slots to fill, and only 5 arms" in refused(*acting, 6)
    assert "from 1 to 50 slots" in refused(*acting, 0)
    rows = [row | {"slot": "top"} for row in play(0, 20)]
    assert "not the number of a slot" in refused("train", "m", write("a.csv", rows))
    rows = [{k: v for k, v in row.items() if k != "slate_id"} for row in play(0, 20)]
    assert "which rows make one page" in refused("train", "m", write("a.csv", rows))


def test_a_slot_below_a_gap_is_learned_but_not_weighted(play, daily):
    rows = [row for row in play(0, 100) if row["slot"] != "2"]
    found = daily("train", "m", write("a.csv", rows))
    assert total(found) == 200
    assert "missing in 100 of 200" in found["days"][0]["estimate"]["warnings"][0]["message"]
