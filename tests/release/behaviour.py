"""What a stored folder does, as JSON values.

A release records these, and the tests ask today's rlfw the same. So this file uses only what the
user docs show.
"""

import contextlib
import io
import json
import re
import tempfile
from pathlib import Path

import numpy as np

import rlfw
from rlfw.cli.main import main  # The `rlfw` command.

READERS = [
    {"age": 31, "spend": 12.5, "share": 0.25, "city": "Zürich", "member": True},
    {"age": None, "spend": -3, "share": None, "city": "Oslo", "member": None},
]
_REPEATABLE_METRICS = re.compile(r"step|train/.*|eval/.*|learn/(loss|updates)|policy/q_mean")


def command(*arguments, status=0):
    """Returns what `rlfw ARGUMENTS` prints."""
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert main([*map(str, arguments)]) == status, arguments
    return out.getvalue()


def document(*arguments):
    return json.loads(command(*arguments, "--json"))


def picked(values, keys):
    return {key: values[key] for key in keys.split()}


def write_plugins(docs):
    """Saves each block of the docs whose first line names a file in `rlfw_plugins`."""
    Path("rlfw_plugins").mkdir(exist_ok=True)
    pages = "".join(page.read_text() for page in docs.glob("*.md"))
    blocks = re.findall(r"```python\n(# (rlfw_plugins/\S+)\n.*?)```", pages, re.S)
    for text, file in blocks:
        Path(file).write_text(text)


def observations(shape):
    """Twelve of them, made by arithmetic so that no version of NumPy gives others."""
    waves = np.sin(np.arange(12 * np.prod(shape)) ** 2.0 % 1009).reshape(12, *shape)
    is_frames = len(shape) > 1
    return np.uint8(127 + 127 * waves) if is_frames else np.float32(2 * waves)


def actions(run, shape, *, best=False):
    return rlfw.load_policy(run, best=best).act(observations(shape)).tolist()


def served(export):
    """The outputs of a SavedModel, for inputs of the shapes and types in its `policy.json`."""
    import tensorflow as tf

    def given(name, spec):
        if name == "observation":
            return observations(spec["shape"][1:])
        if name == "available":
            return np.ones((12, 3), bool)
        made_up = {"int64": [0, 1, 99], "string": ["news", "Zürich", "sport"]}
        values = np.array(made_up.get(spec["dtype"], [-1.0, 0.5, 40.0]))
        return np.resize(values, [3, *spec["shape"][1:]])

    specs = json.loads(Path(export, "policy.json").read_text())["inputs"]
    model = tf.saved_model.load(str(export))
    signature = model.signatures["serving_default"]
    names = signature.structured_input_signature[1]
    outputs = signature(**{n: tf.constant(given(n, specs[n]), specs[n]["dtype"]) for n in names})
    found = {name: tensor.numpy().tolist() for name, tensor in outputs.items()}
    if found.pop("propensity", None):  # Its action is drawn afresh at each call.
        del found["action"]
    return {name.removeprefix("greedy_"): values for name, values in found.items()}


def exported(folder):
    with tempfile.TemporaryDirectory() as out:
        command("export", folder, "-o", out)
        return served(out)


def evaluated(run):
    return picked(document("eval", run, "--episodes", 2), "policy step returns lengths")


def inspected(folder):
    found = document("inspect", folder)
    return {"sound": found["sound"]} | {
        kind: picked(holding, "size capacity")
        | {"scores": [one["scores"] for one in holding["samples"]]}
        for kind in ("buffer", "memory")
        if (holding := found.get(kind))
    }


def reported(folder):
    return [picked(run, "seed status steps score") for run in document("report", folder)["runs"]]


def results(run):
    """A run's outcome and metrics, without what depends on the clock or the machine."""
    summary = json.loads(Path(run, "summary.json").read_text())
    rows = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    kept = [{k: v for k, v in row.items() if _REPEATABLE_METRICS.fullmatch(k)} for row in rows]
    outcome = picked(summary, "status steps updates eval_return best_step resumed_from")
    return outcome | {"metrics": [row for row in kept if len(row) > 1]}


def resumed(run, *overrides):
    command("resume", run, "run.steps=160", *overrides)
    return results(run)


def resumed_sweep(sweep):
    command("resume", sweep)
    return [results(run) for run in sorted(Path(sweep).glob("[0-9]"))]


def decisions(model, version=None):
    loaded = rlfw.load_model(model, version)
    choices = (loaded.act(reader, seed=0) for reader in READERS)
    return [picked(vars(one), "action propensity probabilities scores") for one in choices]


def trained(model, *files):
    outcome = document("daily", "train", model, *files)
    days = [picked(day, "day rows skipped reward") for day in outcome["days"]]
    counts = picked(outcome, "version changed arms pending late_rewards unchanged_files")
    return counts | {"days": days, "decisions": decisions(model)}
