"""Makes the fixtures in the working folder, and records what they do. `freeze.py` runs it."""

import csv
import json
import os
import re
import shutil
import signal
import sys
import tempfile
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import yaml

from tests.release import behaviour
from tests.release.behaviour import command, document

QUIET = "tensorboard.enabled=false eval.episodes=2 run.log_every=24 checkpoint.keep=1"
REPLAY = (
    "env.num_envs=2 agent.hidden_units=[8] agent.batch_size=4 agent.learning_starts=16 "
    "agent.train_every=8 agent.updates_per_round=1 agent.target_every=32 buffer.capacity=64"
)
DQN = f"env=cartpole {REPLAY} agent.n_step=3 eval.every=60"
ATARI = "env=breakout env.frame_size=36 env.max_frames=160"
PQN = "agent=pqn agent.hidden_units=[8] agent.batch_size=6 agent.train_every=16 agent.epochs=2"
NEURAL = "agent.hidden_units=[8] agent.updates_per_day=8"
DAYS = "env.day_size=16 env.num_envs=2 eval.every=60"
RUNS = {
    "dqn_finished": DQN,
    "dqn_unfinished": DQN,
    "rainbow": f"{ATARI} agent=rainbow {REPLAY} buffer=prioritized buffer.compress=true",
    "pqn": f"env=cartpole env.num_envs=2 {PQN}",
    "neural_bandit": f"env=bandit {DAYS} {NEURAL} agent.batch_size=8",
    "linear_ts": f"env=news {DAYS} agent=linear_ts agent.max_arms=40 env.context_size=2",
    "plugin": f"env=cartpole agent=advantage agent.gap=0.25 {REPLAY}",
}
"""All but `dqn_finished` are stopped at step 92 of 160, within an episode, a day or a rollout."""
OBSERVATION_SHAPES = dict.fromkeys(RUNS, (4,)) | {"rainbow": (4, 36, 36), "neural_bandit": (8,)}
del OBSERVATION_SHAPES["linear_ts"]  # Its arms change, so only its export takes plain arrays.
SWEEP = f"-m env=bandit agent=linucb buffer=deque {DAYS} run.steps=160 {QUIET}"
MODELS = {
    "with_ids": f"columns.id=id columns.time=time rewards.window_hours=6 {NEURAL} "
    "columns.available=offer columns.spare_categories=1",
    "with_times": "columns.time=time columns.position=slot agent=linucb",
    "plain": "columns.ignore=[id,time] agent=linear_ts",
}
ARMS = ("arts", "news", "sport")
CITIES = ("Zürich", unicodedata.normalize("NFD", "Zürich"), "Łódź", " Oslo", "NA", "")


def stop_after_step_90(event, arguments):
    """Signals a run, or a sweep's job 1 and the sweep, as the checkpoint of that step appears."""
    checkpoint = r"(runs/\w+|sweep/1)/checkpoints/\d+-step-90$"
    leader = event == "os.rename" and os.environ.get("STOP_PID")
    if leader and re.search(checkpoint, str(arguments[1])):
        for process in {os.getpid(), int(leader)}:
            os.kill(process, signal.SIGTERM)


def stopped(settings):
    """Runs `rlfw run SETTINGS`, which `stop_after_step_90` interrupts."""
    os.environ["STOP_PID"] = str(os.getpid())
    command("run", *settings.split(), "checkpoint.every=90", status=128 + signal.SIGTERM)
    del os.environ["STOP_PID"]


def make_runs():
    for name, settings in RUNS.items():
        if name == "dqn_finished":
            command("run", *f"{settings} {QUIET} run.steps=96 run.dir=runs/{name}".split())
        else:
            stopped(f"{settings} {QUIET} run.steps=160 run.dir=runs/{name}")


def make_sweeps():
    stopped(f"{SWEEP} seed=0,1,2 run.dir=sweep")
    shutil.rmtree("sweep/2", ignore_errors=True)  # It may have begun as the signal came.
    search = "search=optuna agent.alpha=interval(0.1,2.0) hydra.sweeper.n_trials=1"
    command("run", *f"{SWEEP} {search} run.dir=search".split())


def rows_of_day(day):
    """Three decisions an hour. Cells are spelled in many ways, since models fingerprint them."""
    rng = np.random.default_rng(day)
    for row in range(72):
        action, age = str(rng.choice(ARMS)), int(rng.integers(18, 80))
        spend, time = float(rng.normal(0, 900)), f"{row // 3:02}:{row % 3 * 20:02}:00"
        yield {
            "id": (f"00{day}{row:02}", f"order-{day}-{row}")[row % 2],
            "time": f"2026-01-0{day}" + (f"T{time}Z", f" {time}.25")[row % 2],
            "age": (age, f"{age}.0", "", "NA")[row % 4],
            "spend": (f"{spend:.2f}", f"${abs(spend):,.2f}", "-0.0", f"{spend:.3e}")[row % 4],
            "share": (f"{age}%", age / 100, "0.1234567891")[row % 3],
            "city": CITIES[row % 6],
            "member": ("true", "False", "yes", "")[row % 4],
            "action": action,
            "propensity": (0.333333, 1 / 3)[row % 2],
            "reward": int(rng.random() < (0.8 if action == ARMS[row % 3] else 0.2)),
        }


def write_csv(file, rows):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    with Path(file).open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return file


def typed(row):
    """As a database would give it, for the formats that have types."""
    member = {"": None, "False": False}.get(row["member"], True)
    numbers = {"age": 20 + row["slot"], "spend": row["propensity"] - 0.5, "share": None}
    return row | numbers | {"member": member, "city": row["city"] or None}


def write_day(model, day):
    """Returns the arguments that give the day's files to `daily train`."""
    rows, stem = list(rows_of_day(day)), f"logs/{model}/{day}"
    if model == "plain":
        return [write_csv(f"{stem}.csv", rows)]
    if model == "with_times":
        rows = [row | {"slot": n % 3} for n, row in enumerate(rows)]
        others = [typed(row) for row in rows[64:]]
        files = [write_csv(f"{stem}a.csv", rows[:64]), f"{stem}b.jsonl", f"{stem}c.parquet"]
        Path(files[1]).write_text("".join(json.dumps(row) + "\n" for row in others[:4]))
        pyarrow.parquet.write_table(pa.Table.from_pylist(others[4:]), files[2])
        return files
    clicks = [{"id": row["id"], "time": row["time"]} for row in rows if row.pop("reward")]
    offers = [row | {"offer": ("", "|".join(ARMS))[n % 2]} for n, row in enumerate(rows)]
    arms = [{"arm": arm, "length": len(arm) + day, "topic": arm[-1]} for arm in ARMS]
    return [
        write_csv(f"{stem}.csv", offers),
        *("--rewards", write_csv(f"{stem}_clicks.csv", clicks)),
        *("--arms", write_csv(f"{stem}_arms.csv", arms)),
    ]


def make_model(name, settings):
    """Trains it on days 1 and 2. Returns the arguments for each day, and for a third."""
    days = [write_day(name, day) for day in (1, 2, 3)]
    for files in days[:2]:
        lasting = "keep.version_days=100000"
        document("daily", "train", f"models/{name}", *files, *settings.split(), lasting)
    return days


def make_configs():
    """The settings of every built-in part, which the runs above cover only some of."""
    listed = command("run", "--help")
    configs = {}
    for group in ("env", "buffer", "agent"):
        for name in re.search(rf"^  {group}: +(.*)", listed, re.M)[1].split(", "):
            config = yaml.safe_load(command("run", f"{group}={name}", "--cfg", "job"))
            configs[f"{group}={name}"] = config
    version = json.loads(Path("sweep/0/summary.json").read_text())["format_version"]
    lines = (f"  {json.dumps(name)}: {json.dumps(one)}" for name, one in configs.items())
    text = ",\n".join(lines)
    Path("configs.json").write_text(f'{{"format_version": {version}, "configs": {{\n{text}\n}}}}\n')


def on_a_copy(observe, folder, *arguments):
    with tempfile.TemporaryDirectory() as scratch:
        return observe(shutil.copytree(folder, Path(scratch, "copy")), *arguments)


def record_run(name):
    run, shape = f"runs/{name}", OBSERVATION_SHAPES.get(name)
    record = {
        "exported": behaviour.exported(run),
        "evaluated": behaviour.evaluated(run),
        "inspected": behaviour.inspected(run),
        "reported": behaviour.reported(run),
        "resumed": on_a_copy(behaviour.resumed, run),
    }
    if shape:
        record |= {"shape": shape, "actions": behaviour.actions(run, shape)}
    if shape and list(Path(run).glob("checkpoints/*-best-*")):
        record["best_actions"] = behaviour.actions(run, shape, best=True)
    return record


def record_model(name, days):
    model = f"models/{name}"
    return {
        "days": days,
        "decisions": [behaviour.decisions(model, version) for version in range(3)],
        "exported": behaviour.exported(model),
        "trained": on_a_copy(behaviour.trained, model, *days[2]),
    }


def main():
    days = {name: make_model(name, settings) for name, settings in MODELS.items()}
    command("new-plugin", "maze")
    make_sweeps()
    make_configs()
    behaviour.write_plugins(Path("docs"))
    make_runs()
    exports = {"dqn": "runs/dqn_finished", "daily": "models/with_ids"}
    for name, folder in exports.items():
        command("export", folder, "-o", f"exports/{name}")
    (best,) = Path("runs/neural_bandit").glob("checkpoints/*-best-*")
    recorded = {
        "runs": {name: record_run(name) for name in RUNS},
        "models": {name: record_model(name, days[name]) for name in MODELS},
        "exports": {name: behaviour.served(f"exports/{name}") for name in exports},
        "inspected": {str(one): behaviour.inspected(one) for one in (best, "models/with_ids")},
        "sweep": {
            "reported": behaviour.reported("sweep"),
            "resumed": on_a_copy(behaviour.resumed_sweep, "sweep"),
        },
    }
    Path("recorded.json").write_text(json.dumps(recorded) + "\n")


# A sweep's jobs import the main module too, under another name.
if __name__ in ("__main__", "__mp_main__"):
    sys.addaudithook(stop_after_step_90)
if __name__ == "__main__":
    main()
