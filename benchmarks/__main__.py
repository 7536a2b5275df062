"""Runs the benchmarks that are named, or all. Leave the machine otherwise idle."""

import argparse
from collections.abc import Callable, Iterator

from benchmarks import buffers, checkpoints, kills, learning, speed

_BENCHMARKS: dict[str, Callable[[str], Iterator[str]]] = {
    "breakout-speed": speed.breakout,
    "cartpole-speed": speed.cartpole,
    "buffer-memory": lambda _: buffers.memory(),
    "buffer-scale": lambda _: buffers.scale(),
    "checkpoint-cost": lambda _: checkpoints.cost(),
    "kills": lambda _: kills.kills(),
    "cartpole-score": lambda _: learning.cartpole(),
    "breakout-score": lambda _: learning.breakout(),
    "bandit-regret": lambda _: learning.bandit(),
}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", help=f"any of {', '.join(_BENCHMARKS)}")
parser.add_argument("--peer-python", required=True, help="an interpreter that has peers.txt")
flags = parser.parse_args()
if unknown := set(flags.names) - set(_BENCHMARKS):
    parser.error(f"{', '.join(sorted(unknown))} is not among {', '.join(_BENCHMARKS)}")
for name in flags.names or _BENCHMARKS:
    print(name, flush=True)
    for line in _BENCHMARKS[name](flags.peer_python):
        print(f"  {line}", flush=True)
