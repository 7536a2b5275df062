"""W&B through its real client: offline, and against a stand-in for its server on loopback."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import yaml

from rlfw.config.files import CONF
from tests.daily import logs
from tests.runs import at_step, interrupt, tiny
from tests.sweeps.folders import UNRULY, begin, config, is_dawdling, summary, wait_for
from tests.tracking.wandb_records import Server, offline_runs

DAYS = tiny("bandit", "random", "eval.episodes=0")  # Four days of 16 rows.


@pytest.fixture(autouse=True)
def _logged_out(tmp_path, monkeypatch):
    """With a port of its own as the server, on which nothing listens."""
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        if name != "WANDB_ERROR_REPORTING" and not name.startswith("WANDB_X_"):
            monkeypatch.delenv(name)
    for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield


@pytest.fixture
def server(monkeypatch):
    with Server().serving() as serving:
        monkeypatch.setenv("WANDB_BASE_URL", serving.url)
        host = serving.url.removeprefix("http://")
        Path(os.environ["NETRC"]).write_text(f"machine {host} login user password {'0' * 40}\n")
        yield serving


def points(rows, metric="train/return"):
    return [(row["step"], row[metric]) for row in rows if metric in row]


def logged(folder, metric="train/return"):
    lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    return points(map(json.loads, lines), metric)


def wandb(*arguments):
    command = [sys.executable, "-m", "wandb", *arguments]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_a_sweeps_offline_runs_have_its_group_config_and_history_also_after_a_resume(cli):
    Path("dawdle").touch()
    process = begin("run", "-m", *UNRULY, "buffer=deque,fifo", "run.dir=study")
    wait_for(lambda: is_dawdling("study/0"), process)
    process.send_signal(signal.SIGTERM)
    process.communicate()
    Path("dawdle").unlink()
    resumed = cli("resume", "study")
    assert resumed.out.count("wandb sync study/*/wandb/offline-run-*") == 1

    (before, after), (other,) = offline_runs("study/0"), offline_runs("study/1")
    assert before.run.run_id == after.run.run_id == summary("study/0")["wandb_id"]
    assert other.run.run_id != after.run.run_id
    assert (before.summary["status"], after.summary["status"]) == ("interrupted", "finished")
    for job, kind, parts in ((0, "deque", [before, after]), (1, "fifo", [other])):
        folder, last = f"study/{job}", parts[-1]
        assert (last.run.run_group, last.run.project) == ("study", "rlfw")
        assert last.run.display_name == f"buffer={kind} seed=0"
        settings = {key: value for key, value in config(folder).items() if key != "format_version"}
        assert {key: last.config[key] for key in settings} == settings
        assert last.summary["weights_sha256"] == summary(folder)["weights_sha256"]
        assert [one.step_metric for one in last.of_kind("metric") if one.glob_name] == ["step"]
        history = [row for part in parts for row in part.history]
        assert points(history, "learn/loss") == logged(folder, "learn/loss")
        # Episodes that end within eight steps of each other may share a point.
        assert set(points(history)) & set(logged(folder))
        assert points(history)[-1][0] == logged(folder)[-1][0]


def test_a_user_who_is_logged_in_is_online_and_a_resume_goes_on_with_the_history(server, cli):
    with at_step(32, interrupt):
        first = cli("run", *DAYS, "run.dir=run", "wandb.project=mine", "wandb.tags=[a]")
    second = cli("resume", "run")
    ((name, run),) = server.runs.items()
    assert (first.err, second.err, offline_runs("run")) == ("", "", [])
    assert f"W&B: {server.url}/team/mine/runs/{name}" in second.out
    assert (run["displayName"], run["tags"]) == ("run", ["a"])
    assert points(server.rows(name)) == logged("run")


@pytest.mark.slow
def test_the_printed_command_uploads_a_resumed_offline_run_as_one(server, cli):
    with at_step(32, interrupt):
        cli("run", *DAYS, "run.dir=run", "wandb.mode=offline")
    out = cli("resume", "run").out
    assert not server.seen
    _, *arguments = shlex.split(out.partition("To upload the run: ")[2].splitlines()[0])
    wandb(arguments[0], *map(str, Path().glob(arguments[1])))
    assert points(server.rows(summary("run")["wandb_id"])) == logged("run")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "cause"), [(None, "not logged in"), ("0" * 40, "connection refused"), ("bad", "API")]
)
def test_a_run_that_cannot_be_online_warns_and_is_kept_offline(train, monkeypatch, key, cause):
    if key:
        monkeypatch.setenv("WANDB_API_KEY", key)
    run = train(*DAYS, "wandb.mode=online", "wandb.timeout=3")
    assert (run.status, run.summary["status"], cause in run.err) == (0, "finished", True)
    assert points(offline_runs(run.folder)[0].history) == logged(run.folder)
    assert "wandb sync" in run.out


@pytest.mark.slow
def test_a_server_that_stalls_costs_a_warning(server, train):
    server.stalls_uploads = True
    run = train(*DAYS, "wandb.timeout=4")
    assert (run.status, "wandb sync --include-online" in run.err) == (0, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "warning"), [(signal.SIGKILL, "has stopped"), (signal.SIGSTOP, "did not end")]
)
def test_a_client_that_dies_or_hangs_costs_a_warning(train, number, warning):
    def harm():
        children = psutil.Process().children()
        (sender,) = (one for one in children if "wandb_sender" in " ".join(one.cmdline()))
        sender.send_signal(number)

    with at_step(16, harm):
        run = train(*DAYS, "wandb.timeout=0.1")
    assert (run.status, run.summary["status"]) == (0, "finished")
    assert run.err.count("W&B failed") == 1
    assert warning in run.err


@pytest.mark.slow
def test_the_video_and_the_policy_are_logged_if_asked_for(train):
    run = train(*tiny("breakout", "dqn", "wandb.video=true", "wandb.policy=true"))
    (offline,) = offline_runs(run.folder)
    (artifact,) = offline.of_kind("artifact")
    assert {"saved_model.pb", "policy.json"} < {entry.path for entry in artifact.manifest.contents}
    assert (run.err, artifact.type) == ("", "model")
    assert any(key.startswith("video") for key in offline.history[-1])
    assert len(list(run.folder.glob("wandb/offline-run-*/files/media/videos/*.mp4"))) == 1


@pytest.mark.parametrize("how", ["wandb.mode=disabled", "wandb.mode=auto"])
def test_disabled_writes_nothing(train, monkeypatch, how):
    monkeypatch.setenv("WANDB_MODE", "disabled" if how.endswith("auto") else "offline")
    assert not (train(*DAYS, how).folder / "wandb").exists()


@pytest.mark.slow
def test_wandb_agent_runs_the_shipped_sweep_file(server, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    sweep = yaml.safe_load((CONF / "wandb_sweep.yaml").read_text())
    sweep["command"] += ["run.steps=64", "run.xla=false", "eval.episodes=1", "run.dir=run"]
    values = {"agent.learning_rate": 1e-05, "agent.n_step": 3, "agent.double": False}
    assert values.keys() == sweep["parameters"].keys()
    server.sweep_file = yaml.safe_dump(sweep)
    arguments = {key: {"value": value} for key, value in values.items()}
    server.commands = [
        {"type": "run", "run_id": "given", "program": sweep["program"], "args": arguments}
    ]
    wandb("agent", "--count=1", "team/tuning/s")

    saved = config("run")
    assert {key: saved["agent"][key.removeprefix("agent.")] for key in values} == values
    assert (summary("run")["wandb_id"], saved["wandb"]["project"]) == ("given", "tuning")
    assert server.runs["given"]["sweep"] == "s"
    metric = sweep["metric"]["name"]
    assert points(server.rows("given"), metric) == logged("run", metric) != []


def test_a_daily_model_has_one_run_that_each_call_goes_on_with(server, cli):
    for number in (1, 2):
        log = logs.write(f"{number}.csv", logs.day(number, 300))
        finished = cli("daily", "train", "m", log, *logs.DATED, *logs.LINEAR, "wandb.project=mine")
        assert (finished.status, finished.err) == (0, "")
    ((name, run),) = server.runs.items()
    days = json.loads(cli("report", "m", "--json").out)["days"]
    assert run["displayName"] == "m"
    for metric in ("reward", "gain/uniform", "arm_share/news", "exploration"):
        assert points(server.rows(name), metric) == [(1, days[0][metric]), (2, days[1][metric])]
