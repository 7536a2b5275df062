import gzip
import shutil
import zipfile

import ncompress
import numpy as np
import pytest
import yaml

from rlfw.core.errors import UsageError
from rlfw.core.types import Decision
from rlfw.envs.bandit.table_settings import (
    ClassificationSettings,
    MushroomSettings,
    StatlogSettings,
)
from rlfw.envs.bandit.tables import Classification, Mushroom, Statlog
from tests.labelled_tables import write_labelled, write_mushroom, write_statlog


def classification(file, seed=0, **settings):
    return Classification(ClassificationSettings(path=str(file), **settings), seed)


def statlog(file):
    return Statlog(StatlogSettings(path=str(file)), 0)


def mushroom(file, draws=300):
    return Mushroom(MushroomSettings(path=str(file), draws=draws), 0)


def play(env, arm, at_once=1000):
    """The observations, the rewards and the steps of one arm to the end of the data."""
    steps = []
    while sum(len(step.reward) for step in steps) < env.spec.length:
        steps.append(env.step(Decision(np.full(min(at_once, len(env.observe())), arm))))
    values = np.concatenate([step.next_observation for step in steps])
    return values, np.concatenate([step.reward for step in steps]), steps


@pytest.fixture
def written(tmp_path):
    def write(*lines):
        (tmp_path / "table.csv").write_text("\n".join(lines))
        return tmp_path / "table.csv"

    return write


def test_each_row_comes_once_in_the_seeds_order_and_its_label_pays_one(written):
    file = written("x,label", *(f"{n},{(2, 10, '2.0')[n % 3]}" for n in range(11)))
    env = classification(file, day_size=4)
    assert env.describe().actions == ["2", "10"]
    values, rewards, steps = play(env, arm=1)
    rows = np.round(values[:, 0] * np.sqrt(10) + 5)
    assert sorted(rows) == list(range(11)) != list(rows)
    assert rewards.tolist() == (rows % 3 == 1).tolist()
    assert [step.episodes[0].length for step in steps] == [4, 4, 3]
    assert sum(step.regret.agent for step in steps) == 7
    assert np.array_equal(play(classification(file), 0, at_once=3)[0], values)
    assert not np.array_equal(play(classification(file, seed=1), 0)[0], values)


def test_the_description_says_how_to_encode_a_row(written):
    file = written("a,b,c,d", "1,u,5,x", "3,v,6,y")
    preprocessing = classification(file, label="D", ignore="c").describe().preprocessing
    assert preprocessing["features"] == ["a", "b=u", "b=v"]
    assert (preprocessing["columns"][0]["mean"], preprocessing["columns"][0]["deviation"]) == (2, 1)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["x,labels", "1,a"], r"env.label: .* no column label. Did you mean labels\?"),
        (["x,label", "1,a", "2,", "3,b"], "line 3, column label: the empty cell is no label"),
        (["x,label", "1,0", "2,1", "3,NA"], 'line 4, column label: "NA" is no label'),
        (["x,label", "1,a", "2,a"], "the one value a"),
        (["x,label", *(f"1,{n}.5" for n in range(30))], "30 values in 30 rows"),
        (["x,label", *(f"1,{n // 3}" for n in range(3003))], "over 1,000 values"),
        (["x,label"], "has no rows"),
        (["label", "a", "b"], "no column to learn from"),
    ],
)
def test_a_table_that_is_no_classification_task_is_refused(written, lines, message):
    with pytest.raises(UsageError, match=message):
        classification(written(*lines))


def test_only_a_column_that_gives_the_label_away_is_warned_of(written, caplog):
    rows = (f"{n // 40}.{n % 7},{'uv'[n // 40]},{n % 2},7,{'ab'[n // 40]}" for n in range(80))
    classification(written("score,code,fair,flat,label", *rows))
    assert [message.split(" alone gives")[0] for message in caplog.messages] == [
        "Column code",
        "Column score",
    ]


def test_labels_that_look_alike_are_warned_of(written, caplog):
    classification(written("x,label", "1,sport", "2,Sport", "3,news"))
    assert '"Sport" and "sport"' in caplog.text


def test_statlog_is_standardised_and_has_seven_arms_whatever_classes_occur(tmp_path, caplog):
    raw = np.loadtxt(file := write_statlog(tmp_path, rows=6))
    env = statlog(file)
    values, rewards, _ = play(env, arm=int(raw[0, 9]) - 1)
    order, wanted = np.argsort(values[:, 0]), raw[np.argsort(raw[:, 0])]
    features = wanted[:, :9]
    assert env.spec.num_actions == 7
    np.testing.assert_allclose(values[order], (features - features.mean(0)) / features.std(0), 1e-5)
    assert rewards[order].tolist() == (wanted[:, 9] == raw[0, 9]).tolist()
    assert "UCI's file has 43,500" in caplog.text


def test_statlog_takes_ucis_download_as_it_is(tmp_path):
    file = write_statlog(tmp_path)
    (packed := tmp_path / "shuttle.trn.Z").write_bytes(ncompress.compress(file.read_bytes()))
    with zipfile.ZipFile(download := tmp_path / "statlog+shuttle.zip", "w") as archive:
        archive.writestr("shuttle.tst", "1 2 3")
        archive.write(packed, packed.name)
    assert statlog(download).get_state() == statlog(packed).get_state() == statlog(file).get_state()


def test_a_mushroom_pays_as_in_the_paper(tmp_path):
    env = mushroom(file := write_mushroom(tmp_path), draws=4000)
    values, rewards, steps = play(env, arm=1)
    poisonous = values[:, env.describe().preprocessing["features"].index("odor=f")] == 1
    assert (values.sum(axis=1) == 22).all()
    assert set(rewards[~poisonous]) == {5}
    assert set(rewards[poisonous]) == {5, -35}
    assert rewards[poisonous].mean() == pytest.approx(-15, abs=1.5)
    assert sum(step.regret.agent for step in steps) == 15 * poisonous.sum()
    assert not play(mushroom(file), arm=0)[1].any()
    assert MushroomSettings().draws == 50_000


def test_mushroom_gives_the_same_rows_with_a_header_and_without(tmp_path):
    plain, headed = (play(mushroom(write_mushroom(tmp_path, header=h)), 1) for h in (False, True))
    np.testing.assert_equal(plain[:2], headed[:2])


def test_a_wrong_file_is_refused_with_the_cause(tmp_path, written):
    with pytest.raises(UsageError, match="has 23 columns, and Statlog has 10"):
        statlog(write_mushroom(tmp_path))
    with pytest.raises(UsageError, match="has 10 columns, and Mushroom has 23"):
        mushroom(write_statlog(tmp_path))
    with pytest.raises(UsageError, match='line 2, column class: "8" is not one of the classes'):
        statlog(written("5 " * 9 + "1", "5 " * 9 + "8"))
    with pytest.raises(UsageError, match=r"env.path is not set. Download Mushroom from https"):
        Mushroom(MushroomSettings(), 0)


def test_a_run_lasts_as_long_as_its_data_and_says_that_evaluation_replays_it(tmp_path, train, cli):
    run = train("env=classification", f"env.path={write_labelled(tmp_path)}", "agent=random")
    assert (run.summary["steps"], run.summary["eval_return"]) == (120, None)
    assert yaml.safe_load((run.folder / "config.yaml").read_text())["run"]["steps"] == 120
    scored = cli("eval", "run0", "--episodes", "2")
    assert "replays rows that training saw" in scored.out
    assert scored.err.count("replays rows that training saw") == 1


def test_a_resume_follows_a_moved_file_and_refuses_changed_data(tmp_path, train, cli, monkeypatch):
    file = write_labelled(tmp_path)
    common = ["env=classification", f"env.path={file.name}", "agent=random", "env.day_size=20"]
    whole, part = train(*common), train(*common, "run.steps=40")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    assert cli("resume", "../run1", "run.steps=60").status == 0
    assert "ends after 120 rows" in cli("resume", "../run1", "run.steps=121").err

    (elsewhere / "moved.gz").write_bytes(gzip.compress(file.read_bytes()))
    shutil.copy(write_labelled(elsewhere, seed=1), file)
    refused = cli("resume", "../run1", "run.steps=80")
    assert refused.status == 2
    assert refused.err.startswith(f"error: The data in {file} is not what this run was trained on")
    assert cli("resume", "../run1", "env.path=moved.gz", "run.steps=null").status == 0
    assert part.summary["normalized_regret"] == whole.summary["normalized_regret"]
