"""The models in tests/fixtures/format_1/daily. Never write them again.

Each was trained with `SETTINGS` on `files(1)` and then `files(2)`.
"""

import json
import shutil
from pathlib import Path

import pytest

import rlfw
from tests.daily.logs import BY_ID, LINEAR, NEURAL, UNDATED, day, learned, without, write

FIXTURES = Path(__file__).parents[1] / "fixtures/format_1/daily"
SETTINGS = {
    "late": (*BY_ID, *NEURAL, "rewards.window_hours=6", "columns.spare_categories=1"),
    "plain": (*UNDATED, *LINEAR),
}
ROW = {"age": 30, "device": "desk", "member": None}


def files(name, number):
    rows = day(number, 24)
    if name == "plain":
        return [write(f"{number}.csv", rows)]
    clicks = write(f"clicks{number}.csv", [{"id": row["id"]} for row in rows if row["reward"]])
    arms = [{"arm": arm, "long": len(arm) > 4} for arm in ("arts", "news", "sport")]
    log = write(f"{number}.csv", without(rows, "reward"))
    return [log, "--rewards", clicks, "--arms", write("arms.csv", arms)]


@pytest.mark.parametrize(
    ("name", "new"), [("plain", {"3.csv": 24}), ("late", {"2026-01-02": 6, "2026-01-03": 18})]
)
def test_a_model_of_format_1_scores_as_it_did_knows_its_rows_and_goes_on(daily, cli, name, new):
    shutil.copytree(FIXTURES / name, "m")
    for version, scores in enumerate(json.loads((FIXTURES / "scores.json").read_text())[name]):
        assert rlfw.load_model("m", version).act(ROW).scores == pytest.approx(scores, abs=1e-5)
    assert cli("export", "m", "-o", "out").status == 0
    assert learned(daily("train", "m", *files(name, 2), "keep.version_days=1e5")) == {}
    result = daily("train", "m", *files(name, 3))
    assert learned(result) == new
    rewards = [row["reward"] for row in day(2, 24)[18:]] if name == "late" else None
    assert not rewards or result["days"][0]["reward"] == pytest.approx(sum(rewards) / 6)
    assert daily("rollback", "m", "--version", "1")["copy_of"] == 1
