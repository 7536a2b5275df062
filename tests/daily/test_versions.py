"""The model's folder: atomic, locked, with versions to go back to."""

import contextlib
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import rlfw
from rlfw.daily import training
from rlfw.daily.store import SavedBlock, Store
from rlfw.storage.lock import locked
from tests.daily.logs import (
    BY_ID,
    DATED,
    LINEAR,
    NEURAL,
    UNDATED,
    contexts,
    day,
    learned,
    read,
    state,
    weights,
    write,
)
from tests.runs import Killed, contents, flip_byte, truncate


def three_days(daily, *settings):
    for number in (1, 2, 3):
        daily("train", "m", write(f"logs/{number}.csv", day(number)), *settings)


def kept(daily):
    return [one["version"] for one in daily("history", "m")["versions"]]


def test_any_version_can_be_named(daily, refused, cli):
    three_days(daily, *DATED, *LINEAR)
    history = daily("history", "m")["versions"]
    assert [(one["version"], one["rows"]) for one in history] == [(n, 60 * n) for n in range(4)]
    daily("act", "m", write("c.csv", contexts(day(4))), "-o", "out.csv", "--version", "2")
    assert read("out.csv")[0]["model_version"] == "2"
    assert rlfw.load_model("m", version=1).version == 1
    assert "2026-01-02" in cli("daily", "history", "m", "--version", "2").out
    daily("train", "m", "logs/2.csv", "--version", "1")
    assert weights("m", 4) == weights("m", 2)
    assert "has no version 9" in refused("history", "m", "--version", "9")


def test_each_rollback_goes_further_back_and_the_days_can_be_learned_again(daily, refused):
    three_days(daily, *DATED, *LINEAR)
    assert daily("rollback", "m")["unlearned"] == ["2026-01-03"]
    assert daily("rollback", "m")["version"] == 5
    assert weights("m") == weights("m", 1)
    assert list(learned(daily("train", "m", "logs"))) == ["2026-01-02", "2026-01-03"]
    assert weights("m") == weights("m", 3)
    daily("rollback", "m", "--version", "0")
    assert "keeps no version before" in refused("rollback", "m")


@pytest.mark.parametrize(("mode", "name"), [(DATED, "2026-01-02"), (UNDATED, "2.csv")])
def test_an_excluded_day_is_never_learned_again(daily, refused, mode, name):
    three_days(daily, *mode, *LINEAR)
    assert daily("rollback", "m", "--exclude", name)["copy_of"] == 1
    write("logs/2.csv", day(2) + day(2, 70)[60:])
    daily("train", "m", "logs")
    daily("train", "without", "logs/1.csv", "logs/3.csv", *mode, *LINEAR)
    assert weights("m") == weights("without")
    daily("rollback", "m", "--version", "0")
    daily("train", "m", "logs")
    assert weights("m") == weights("without")
    assert "which is to stay excluded" in refused("rollback", "m", "--version", "3")
    assert "which is to stay excluded" in refused("train", "m", "logs", "--version", "3")


def test_a_version_goes_once_it_has_been_replaced_for_long_enough(daily, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(training, "now", lambda: "2020-01-01T00:00:00+00:00")
        daily("train", "m", write("a.csv", day(1)), *DATED, *LINEAR)
    daily("train", "m", write("b.csv", day(2)))
    assert kept(daily) == [1, 2]  # The first is old, but was in use until now.
    daily("train", "m", write("c.csv", day(3)), "keep.version_days=0")
    assert kept(daily) == [3]
    named = json.loads((tmp_path / "m/versions/000003.json").read_text())["arrays"].values()
    assert {file.name for file in (tmp_path / "m/arrays").iterdir()} == set(named)


@pytest.mark.slow
def test_rows_expire_from_every_version_and_the_policies_stay(daily):
    three_days(daily, *BY_ID, *NEURAL, "rewards.window_hours=6")
    first = (np.datetime64("2026-01-01") - np.datetime64("1970-01-01")).astype(int)
    assert np.bincount(state("m")["learner/agent/memory/day"] - first).tolist() == [60, 60, 45]
    row = contexts(day(1))[0]
    scores = rlfw.load_model("m", version=1).act(row).scores
    daily("train", "m", "logs", "keep.row_days=2")
    for version in kept(daily):
        saved = state("m", version)
        assert np.all(saved["learner/agent/memory/day"] > first)
        assert all(held[0] > first for held in saved["intake/waiting/held"])
    assert len(state("m")["learner/agent/memory/context"]) == 105
    assert rlfw.load_model("m", version=1).act(row).scores == scores


@pytest.mark.slow_except(exists=[True])
@pytest.mark.parametrize("exists", [False, True])
def test_a_kill_at_any_rename_leaves_a_whole_model_and_the_rerun_ends_the_same(
    daily, monkeypatch, exists
):
    files = write("a.csv", day(1, 10)), write("b.csv", day(2, 10))
    settings, replace = (*DATED, *LINEAR), os.replace
    daily("train", "start", files[0], *settings)
    daily("train", "unbroken", *files, *settings)

    def killed_at(survive):
        def rename(*arguments):
            if not next(renames, False):
                raise Killed
            replace(*arguments)

        renames = iter([True] * survive)
        with monkeypatch.context() as patch, contextlib.suppress(Killed):
            patch.setattr(os, "replace", rename)
            patch.setattr(shutil, "rmtree", lambda *_, **__: None)
            patch.setattr(Path, "unlink", lambda *_, **__: None)
            daily("train", f"m{survive}", *files, *settings)
            return False
        return True

    for survive in range(100):
        if exists:
            shutil.copytree("start", f"m{survive}")
        if not killed_at(survive):
            break
        if exists:
            assert weights(f"m{survive}") == weights("start")
            rlfw.load_model(f"m{survive}")
        daily("train", f"m{survive}", *files, *settings)
        assert weights(f"m{survive}") == weights("unbroken")
    assert survive > 4


def test_a_second_writer_is_refused_while_readers_go_on(daily, refused, tmp_path):
    daily("train", "m", write("a.csv", day(1)), *DATED, *LINEAR)
    with locked(tmp_path / "m"):
        assert "is in use by" in refused("train", "m", write("b.csv", day(2)))
        assert "is in use by" in refused("rollback", "m")
        assert daily("act", "m", "b.csv", "-o", "out.csv")["rows"] == 60


@pytest.mark.parametrize("damage", [flip_byte, truncate])
@pytest.mark.parametrize("part", ["record", "array"])
def test_damage_is_named_and_a_rollback_gets_past_it(daily, cli, tmp_path, damage, part):
    three_days(daily, *DATED, *LINEAR)
    file = tmp_path / "m/versions/000003.json"
    if part == "array":
        name = json.loads(file.read_text())["arrays"]["learner/agent/regression/gram"]
        file = tmp_path / "m/arrays" / name
    damage(file)
    finished = cli("daily", "act", "m", "logs/1.csv", "-o", "out.csv")
    assert finished.status == 1
    assert file.name in finished.err
    assert daily("rollback", "m")["copy_of"] == 2
    assert learned(daily("train", "m", "logs")) == {"2026-01-03": 60}


def test_a_model_of_a_newer_format_is_refused_and_left_alone(daily, refused, tmp_path):
    daily("train", "m", write("a.csv", day(1)), *DATED, *LINEAR)
    assert json.loads((tmp_path / "m/model.json").read_text()) == {"format_version": 2}
    (tmp_path / "m/model.json").write_text('{"format_version": 99}')
    before = contents(tmp_path / "m")
    assert "format version 99" in refused("train", "m", write("b.csv", day(2)))
    assert contents(tmp_path / "m") == before


def test_a_rollback_keeps_the_retention_and_names_the_settings_that_go_back(daily):
    daily("train", "m", write("a.csv", day(1)), *DATED, *LINEAR)
    daily("train", "m", write("b.csv", day(2)), "keep.row_days=3", "agent.floor=0.5")
    assert daily("rollback", "m")["settings"] == {"agent.floor": 0.05}
    assert daily("history", "m")["versions"][-1]["config"]["keep"]["row_days"] == 3


def test_damage_to_an_old_version_does_not_stop_training(daily):
    three_days(daily, *BY_ID, *LINEAR, "rewards.window_hours=6")
    Store(Path("m")).read(1).state["intake/waiting/held/0"].file.unlink()
    daily("train", "m", write("d.csv", day(4)), "keep.row_days=2")
    assert "Version 1 may keep expired rows" in daily.err


def test_a_reader_whose_version_is_pruned_under_it_takes_the_next(daily, monkeypatch):
    daily("train", "m", write("a.csv", day(1)), *DATED, *LINEAR, "keep.version_days=0")
    load = SavedBlock.load

    def overtaken(block):
        monkeypatch.setattr(SavedBlock, "load", load)
        daily("train", "m", write("b.csv", day(2)))
        return load(block)

    monkeypatch.setattr(SavedBlock, "load", overtaken)
    assert rlfw.load_model("m").version == 2
