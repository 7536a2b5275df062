"""Every reader migrates. The tests add a made-up format 2, and open the first release's folders."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import rlfw
from rlfw.daily.store import Store
from rlfw.storage.manifest import Manifest
from rlfw.storage.migrations import MODEL_FORMAT, RUN_FORMAT, Format
from rlfw.storage.run_folder import RunFolder
from tests.release.frozen import FIRST_RELEASE
from tests.runs import contents


def halve_alpha(config):
    """Applied twice, it would give another result, so a test sees if it was."""
    return config | {"agent": config["agent"] | {"alpha": config["agent"]["alpha"] / 2}}


def add(**entries):
    return lambda stored: {**stored, **entries}


@pytest.fixture
def next_format(monkeypatch):
    """Appends a migration, and returns the version that it leads to."""

    def append(format, **migration):
        monkeypatch.setattr(format, "migrations", (*format.migrations, migration))
        return format.version

    return append


def copy(name):
    return shutil.copytree(FIRST_RELEASE / name, Path(Path(name).name))


def saved_config(run):
    return yaml.safe_load(Path(run, "config.yaml").read_text())


@pytest.mark.parametrize(("version", "migrated"), [(1, "xac"), (2, "xc"), (3, "xc"), (4, "x")])
def test_a_document_takes_each_migration_since_its_version_in_order(version, migrated):
    steps = [{"config": lambda x: x + "a"}, {"state": lambda x: x + "b"}, {"config": "{}c".format}]
    assert Format(steps).migrate("config", "x", version) == migrated


@pytest.mark.parametrize("version", [0, 3, "1", 1.0, True, None])
def test_a_version_that_it_does_not_know_is_refused(version):
    with pytest.raises(rlfw.UsageError, match=f"version {version}, and this rlfw reads up to .* 2"):
        Format([{}]).check(version, Path("run"))


def test_each_document_of_a_run_is_migrated_and_reading_changes_no_file(next_format, cli):
    run = RunFolder(copy("sweep/1"))
    before, alpha = contents(run.path), run.read_config()["agent"]["alpha"]
    marks = {name: add(migrated=name) for name in ("state", "buffer", "summary")}
    version = next_format(RUN_FORMAT, config=halve_alpha, **marks)

    checkpoint = run.checkpoint_store.newest(buffer=True)
    for config in (run.read_config(), checkpoint.copy_of("config")):
        assert config["agent"]["alpha"] == alpha / 2
    documents = checkpoint.state(), checkpoint.buffer(), checkpoint.copy_of("summary")
    assert [one["migrated"] for one in documents] == ["state", "buffer", "summary"]
    summary = run.read_summary()
    assert (summary["migrated"], summary["format_version"]) == ("summary", version)
    assert [cli(command, "1", "--json").status for command in ("eval", "inspect")] == [0, 0]
    assert contents(run.path) == before


def test_a_resume_migrates_once_whichever_files_an_earlier_one_had_rewritten(next_format, cli):
    run = copy("sweep/1")
    alpha, old_summary = saved_config(run)["agent"]["alpha"], (run / "summary.json").read_text()
    version = next_format(RUN_FORMAT, config=halve_alpha)
    assert rlfw.resume(run, ["checkpoint.keep=9"]).summary["format_version"] == version

    # As after a kill that came when only config.yaml had been written.
    (run / "summary.json").write_text(old_summary)
    shutil.rmtree(run / "checkpoints")
    shutil.copytree(FIRST_RELEASE / "sweep/1/checkpoints", run / "checkpoints")
    changes = rlfw.resume(run).summary["changes"]
    assert [change["key"] for change in changes] == ["checkpoint.keep"]
    config = saved_config(run)
    assert (config["format_version"], config["agent"]["alpha"]) == (version, alpha / 2)


def test_a_config_too_damaged_to_migrate_is_named_or_taken_from_the_checkpoint(next_format, cli):
    run = RunFolder(copy("sweep/1"))
    alpha = run.read_config()["agent"]["alpha"]
    next_format(RUN_FORMAT, config=halve_alpha)
    run.config_file.write_text(run.config_file.read_text().partition("agent:")[0])
    with pytest.raises(rlfw.StorageError, match="The config of 1 is damaged"):
        run.read_config()
    assert cli("resume", "1").status == 0
    assert saved_config(run.path)["agent"]["alpha"] == alpha / 2


def test_a_run_is_repeated_from_its_migrated_config_and_a_newer_one_is_refused(next_format, cli):
    def shown(*overrides):
        return cli("run", "--config-path", "0", *overrides, "--cfg", "job", "-p", "agent.alpha")

    run = RunFolder(copy("sweep/0"))
    alpha = run.read_config()["agent"]["alpha"]
    version = next_format(RUN_FORMAT, config=halve_alpha)
    assert [float(shown().out), float(shown("agent.alpha=7").out)] == [alpha / 2, 7]
    run.write_config(run.read_config())
    assert float(shown().out) == alpha / 2

    run.write_config(run.read_config() | {"format_version": version + 1})
    for refused in (shown(), cli("resume", "0")):
        assert (refused.status, "Upgrade rlfw" in refused.err) == (2, True)


def test_a_report_takes_an_old_run_and_its_migrated_twin_for_one_setting(next_format, cli):
    old, new = copy("sweep/0"), RunFolder(shutil.copytree("0", Path("new")))
    next_format(RUN_FORMAT, config=halve_alpha)
    new.write_config(new.read_config() | {"seed": 9})
    (ranking,) = json.loads(cli("report", str(old), "new", "--json").out)["rankings"]
    assert [setting["seeds"] for setting in ranking["settings"]] == [2]


def test_a_sweep_and_each_of_its_jobs_are_migrated_once(next_format):
    sweep = copy("sweep")
    alpha = Manifest.read(sweep).jobs[0].config["agent"]["alpha"]
    next_format(RUN_FORMAT, config=halve_alpha, sweep=add(amendments=["device=cpu"]))
    for _ in range(2):
        manifest = Manifest.read(sweep)
        assert [job.config["agent"]["alpha"] for job in manifest.jobs] == [alpha / 2] * 3
        assert manifest.amendments == ["device=cpu"]
        manifest.write(sweep)


def test_each_version_of_a_model_is_migrated_once_and_a_new_one_marks_the_folder(next_format, cli):
    store = Store(copy("models/plain"))
    before, alpha = contents(store.folder), store.read().config["agent"]["alpha"]
    version = next_format(MODEL_FORMAT, config=halve_alpha, state=add(migrated=True))
    assert rlfw.load_model("plain").version == 2
    assert (store.read(1).state["migrated"], contents(store.folder)) == (True, before)

    assert cli("daily", "train", "plain", str(FIRST_RELEASE / "logs/plain/3.csv")).status == 0
    assert [one.config["agent"]["alpha"] for one in store.readable()] == [alpha / 2] * 4
    assert json.loads(Path("plain/model.json").read_text()) == {"format_version": version}


def test_a_models_array_can_be_migrated_and_its_old_versions_stay_whole(next_format, cli):
    store, gram = Store(copy("models/plain")), "learner/agent/regression/gram"
    next_format(MODEL_FORMAT, state=lambda state: state | {gram: 2 * state[gram].load()})
    assert cli("daily", "train", "plain", str(FIRST_RELEASE / "logs/plain/3.csv")).status == 0
    # The last entry counts the rows, of which a day has 72.
    rows = [one.state[gram].load().sum(axis=0)[-1, -1] for one in store.readable()]
    assert rows == [2 * 144 + 72, 2 * 144, 2 * 72, 0]
