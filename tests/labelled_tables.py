"""Small generated files for the envs that are made from a table. Each function returns its file."""

from pathlib import Path

import numpy as np

from rlfw.envs.bandit.table_settings import MushroomSettings


def write_labelled(folder, rows=120, seed=0):
    """For env=classification, with its default env.label: 6 features and 3 classes."""
    rng = np.random.default_rng(seed)
    lines = ["x,y,colour,member,label"]
    for row, (x, y) in enumerate(rng.standard_normal((rows, 2))):
        label = "sport" if x + y > 0.5 else "news" if x > y else "arts"
        colour, member = ("red", "green", "blue")[row % 3], ("true", "false")[row % 2]
        lines.append(f"{x:.4f},{y:.4f},{colour},{member},{label}")
    return _write(Path(folder, "labelled.csv"), lines)


def write_statlog(folder, rows=120, seed=0):
    """For env=statlog, in the form of UCI's file."""
    features = np.random.default_rng(seed).integers(-50, 100, (rows, 9))
    table = np.column_stack([features, features[:, :7].argmax(axis=1) + 1])
    return _write(Path(folder, "shuttle.trn"), [" ".join(map(str, row)) for row in table])


def write_mushroom(folder, rows=120, seed=0, header=False):
    """For env=mushroom, in the form of UCI's file. Those with the odor `f` are poisonous."""
    rng = np.random.default_rng(seed)
    table = rng.choice(["n", "f"], (rows, 23))
    table[:, 0] = np.where(table[:, 5] == "f", "p", "e")
    table[::5, 11] = "?"
    lines = [",".join(row) for row in [MushroomSettings.names] * header + table.tolist()]
    return _write(Path(folder, "mushroom.csv" if header else "agaricus-lepiota.data"), lines)


def write_log(folder, rows=120, seed=0):
    """For env=logs, with columns.time=day: 16 rows a day."""
    rng, lines = np.random.default_rng(seed), ["day,x,action,propensity,reward"]
    for row, x in enumerate(rng.standard_normal(rows)):
        action = rng.integers(2)
        lines.append(f"{row // 16},{x:.4f},{'ab'[action]},0.5,{int(action == (x > 0))}")
    return _write(Path(folder, "log.csv"), lines)


WRITERS = {
    "classification": write_labelled,
    "statlog": write_statlog,
    "mushroom": write_mushroom,
    "logs": write_log,
}


def _write(file, lines):
    file.write_text("\n".join(lines) + "\n")
    return file
