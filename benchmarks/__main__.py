"""Runs the benchmarks that are named, or all. Leave the machine otherwise idle."""

import argparse
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import (
    bandits,
    buffers,
    checkpoints,
    comparisons,
    coverage,
    curves,
    daily,
    feeding,
    kills,
    learning,
    offline,
    pages,
    policies,
    recipes,
    reports,
    running_totals,
    service,
    shop,
    speed,
    stablehlo,
    sweeps,
    tags,
    vw_logs,
)

_BENCHMARKS: dict[str, Callable[[argparse.Namespace], Iterator[str]]] = {
    "breakout-speed": lambda flags: speed.atari("breakout", flags.peer_python),
    "pong-speed": lambda flags: speed.atari("pong", flags.peer_python),
    "seaquest-speed": lambda flags: speed.atari("seaquest", flags.peer_python),
    "battle-zone-speed": lambda flags: speed.atari("battle_zone", flags.peer_python),
    "patch-shares": lambda flags: speed.patch_shares(flags.runs),
    "feeding": lambda _: feeding.rates(),
    "stablehlo": lambda flags: stablehlo.replay(flags.peer_python),
    "cartpole-speed": lambda flags: speed.cartpole(flags.peer_python),
    "policy-speed": lambda flags: policies.speed(flags.peer_python),
    "long-run": lambda _: speed.long_run(),
    "buffer-memory": lambda _: buffers.memory(),
    "buffer-scale": lambda _: buffers.scale(),
    "checkpoint-cost": lambda _: checkpoints.cost(),
    "kills": lambda _: kills.kills(),
    "parallel-speed": lambda _: sweeps.parallel(),
    "sweep-memory": lambda _: sweeps.memory(),
    "tracking-cost": lambda _: speed.tracking(),
    "probe-cost": lambda _: speed.probes(),
    "dead-server": lambda _: sweeps.dead_server(),
    "report-speed": lambda _: reports.speed(),
    "report-coverage": lambda _: reports.coverage(),
    "report-winners": lambda _: reports.winners(),
    "cartpole-score": lambda _: learning.cartpole(),
    "control-score": lambda _: learning.control(),
    "policy-score": lambda _: policies.scores(),
    "policy-peer-score": lambda flags: policies.peer_scores(flags.peer_python),
    "offline-score": lambda flags: offline.scores(flags.runs),
    "offline-peer-score": lambda flags: offline.peer_scores(flags.peer_python, flags.runs),
    "breakout-score": lambda _: learning.breakout(),
    "pong-fast": lambda flags: recipes.timed("pong_fast", 3, flags.peer_python, flags.runs),
    "breakout-fast": lambda flags: recipes.timed("breakout_fast", 2, flags.peer_python, flags.runs),
    "dopamine": lambda flags: recipes.dopamine(flags.runs),
    "drq": lambda flags: recipes.drq(flags.runs),
    "curves": lambda flags: curves.draw(flags.runs, Path("docs/curves.png")),
    "bandit-regret": lambda flags: bandits.regret(flags.peer_python, flags.data),
    "bandit-tables": lambda flags: bandits.tables(flags.peer_python, flags.data),
    "bandit-speed": lambda flags: bandits.speed(flags.peer_python, flags.data),
    "bandit-drift": lambda _: bandits.drift(),
    "bandit-long-run": lambda _: bandits.long_run(),
    "daily-scale": lambda _: daily.scale(),
    "daily-latency": lambda _: daily.latency(),
    "daily-news": lambda _: daily.news(),
    "service-load": lambda _: service.load(),
    "service-survival": lambda _: service.survival(),
    "service-news": lambda _: service.news(),
    "vw-logs": lambda flags: vw_logs.estimates(flags.peer_python),
    "estimate-coverage": lambda _: coverage.coverage(),
    "estimate-hard-cases": lambda _: coverage.hard_cases(),
    "comparison-coverage": lambda _: comparisons.coverage(),
    "daily-tags": lambda _: tags.regrets(),
    "page-coverage": lambda _: pages.coverage(),
    "total-errors": lambda _: running_totals.false_verdicts(),
    "total-power": lambda _: running_totals.power(),
    "daily-formats": lambda _: daily.formats(),
    "daily-many-ids": lambda _: daily.many_ids(),
    "daily-many-arms": lambda _: daily.many_arms(),
    "bandit-shop": lambda _: shop.regrets(),
}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", help=f"any of {', '.join(_BENCHMARKS)}")
parser.add_argument("--peer-python", required=True, help="an interpreter that has peers.txt")
parser.add_argument("--data", type=Path, default="data", help="the folder of the bandits' tables")
parser.add_argument("--runs", type=Path, default="runs/benchmarks", help="keeps the Atari runs")
flags = parser.parse_args()
if unknown := set(flags.names) - set(_BENCHMARKS):
    parser.error(f"{', '.join(sorted(unknown))} is not among {', '.join(_BENCHMARKS)}")
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
for name in flags.names or _BENCHMARKS:
    print(name, flush=True)
    for line in _BENCHMARKS[name](flags):
        print(f"  {line}", flush=True)
