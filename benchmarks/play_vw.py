"""Plays Vowpal Wabbit on recorded days, and prints its normalised regret.

As rlfw's agents do, it acts on a whole day and then learns from it. All its examples are written
out as text beforehand, so that turns time the peer alone.
"""

import argparse
from typing import Any, NamedTuple

import numpy as np
import vowpalwabbit

from benchmarks.turns import Player


class _Row(NamedTuple):
    lines: list[str]
    """The context, in namespace c, and each available arm: its id in a, its features in f."""
    rewards: list[float]
    expected: list[float]


def _namespace(name: str, values: Any) -> str:
    pairs = [f"{index}:{value:.6g}" for index, value in enumerate(values.tolist()) if value]
    return " ".join([f"|{name}", *pairs]) if pairs else ""


def _day(recorded: Any, day: int) -> list[_Row]:
    contexts, ids, features, available, rewards, expected = (
        recorded[f"{day}/{name}"]
        for name in ("contexts", "ids", "features", "available", "rewards", "expected")
    )
    arms = np.array([f"|a id{n} {_namespace('f', x)}" for n, x in zip(ids, features, strict=True)])
    return [
        _Row(
            [f"shared {_namespace('c', contexts[row])}", *arms[offered].tolist()],
            rewards[row, offered].tolist(),
            expected[row, offered].tolist(),
        )
        for row, offered in enumerate(available)
    ]


def _draw(probabilities: list[float], point: float) -> int:
    for choice, probability in enumerate(probabilities):
        point -= probability
        if point < 0:
            return choice
    return probabilities.index(max(probabilities))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("days", help="an .npz file")
    parser.add_argument("--options", required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--warm-up", type=int, help="take turns, after so many rows")
    flags = parser.parse_args()
    recorded = np.load(flags.days)
    days = [_day(recorded, day) for day in range(recorded["days"])]
    player = flags.warm_up and Player(flags.warm_up, sum(map(len, days)))

    options = f"--cb_explore_adf --quiet --random_seed {flags.seed} {flags.options}"
    model, rng = vowpalwabbit.Workspace(options), np.random.default_rng(flags.seed)
    taken: list[tuple[_Row, int]] = []
    for day in days:
        for row, point in zip(day, rng.random(len(day)).tolist(), strict=True):
            probabilities = model.predict(row.lines)
            choice = _draw(probabilities, point)
            label = f"0:{-row.rewards[choice]}:{probabilities[choice]}"
            row.lines[1 + choice] = f"{label} {row.lines[1 + choice]}"
            taken.append((row, choice))
        for row in day:
            model.learn(row.lines)
        if player:
            player.advance(len(taken))
    regret = sum(max(row.expected) - row.expected[choice] for row, choice in taken)
    uniform = sum(max(row.expected) - sum(row.expected) / len(row.expected) for row, _ in taken)
    print(100 * regret / uniform)


if __name__ == "__main__":
    main()
