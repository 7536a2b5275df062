"""Makes run and sweep folders without training."""

import itertools
import json
from pathlib import Path

from rlfw.report.comparison import compare
from rlfw.storage.manifest import Entry, Manifest
from rlfw.storage.run_folder import to_yaml

_numbers = itertools.count()


def config(seed=0, keys=None):
    """A minimal run config, with `keys` set by their dotted names."""
    flat = {"env.name": "gym", "agent.name": "dqn", "buffer.name": "uniform", "run.steps": 100}
    flat |= keys or {}
    if flat["env.name"] == "gym":
        flat.setdefault("env.id", "CartPole-v1")
    nested = {"seed": seed}
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    return nested


def evaluations(*points):
    return [{"step": step, "seconds": step / 10, "eval/mean_return": y} for step, y in points]


def episodes(*points):
    return [{"step": step, "seconds": step / 10, "train/return": y} for step, y in points]


def run(score, keys=None, *, seed=0, at=None, rows=None, **summary):
    """Writes a run's folder: by default a finished run, under `runs/`."""
    folder = Path(at or f"runs/{next(_numbers)}")
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(to_yaml({"format_version": 2} | config(seed, keys)))
    summary = {"status": "finished", "steps": 100, "eval_return": score} | summary
    (folder / "summary.json").write_text(json.dumps(summary))
    rows = evaluations((50, 0), (100, score)) if rows is None else rows
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def seeds(scores, keys=None):
    return [run(score, keys, seed=seed) for seed, score in enumerate(scores)]


def sweep(folder, scores_by_buffer, *, skipped=None, search=None):
    """Writes a sweep's folder. A job whose score is None has not started."""
    jobs = []
    for buffer, scores in scores_by_buffer.items():
        for seed, score in enumerate(scores):
            keys = {"buffer.name": buffer}
            if score is not None:
                run(score, keys, seed=seed, at=f"{folder}/{len(jobs)}")
            jobs.append(Entry(len(jobs), {"buffer": buffer}, config(seed, keys)))
    if skipped:
        jobs.append(Entry(len(jobs), {"agent": "linucb"}, skipped=skipped))
    Manifest(overrides=[], jobs=jobs, search=search).write(Path(folder))


def report(*folders):
    return compare([Path(folder) for folder in folders or ["runs"]])


def ranking(*folders):
    (only,) = report(*folders).rankings
    return only


def iqms(ranking):
    return {row.name: row.estimates["iqm"].value for row in ranking.rows if row.seeds}
