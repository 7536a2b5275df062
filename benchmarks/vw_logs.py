"""Logs in Vowpal Wabbit's formats: rlfw's IPS estimate beside that of the peer's own tools."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

_EVENTS = 5000


def _event(kind: str, number: int) -> str:
    rng = np.random.default_rng(number)
    count, age = 4 if kind == "cb" else int(rng.integers(2, 7)), int(rng.integers(18, 80))
    shares = rng.dirichlet(np.full(count, 3)).tolist()
    taken, device = int(rng.choice(count, p=shares)), rng.choice(["phone", "desk"])
    cost = round(rng.normal(taken - age / 40), 3)
    label, user = (
        f"{cost}:{shares[taken]:.6g}",
        f"|user:0.5 age:{age} device={device} | seen_{age % 7}",
    )
    if kind == "cb":
        return f"{taken + 1}:{label} 'tag{number}{user}\n"
    if kind == "cb_adf":
        lines = (
            f"{f'0:{label} ' * (n == taken)}|item topic={n} size:{n / 2}\n" for n in range(count)
        )
        return f"shared {user}\n{''.join(lines)}\n"
    order = [taken, *(n for n in range(count) if n != taken)]
    actions = [
        {"_tag": f"s{n}", "i": {"id": f"s{n}"}, "j": [{"size": n / 2}]} for n in range(count)
    ]
    record = {
        "_label_cost": cost,
        "_label_probability": shares[taken],
        "_label_Action": taken + 1,
        "_labelIndex": taken,
        "Timestamp": f"2026-03-01T{number % 24:02}:00:00.0000000Z",
        "EventId": f"event-{number}",
        "a": [n + 1 for n in order],
        "c": {"FromUrl": [{"user": {"age": age, "device": device}}], "_multi": actions},
        "p": [shares[n] for n in order],
    }
    return json.dumps(record) + "\n"


def estimates(peer_python: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        for kind in ("cb", "cb_adf", "dsjson"):
            file = Path(folder, f"{kind}.txt")
            file.write_text("".join(_event(kind, number) for number in range(_EVENTS)))
            command = ["-m", "rlfw", "daily", "evaluate", "uniform", str(file), "--json"]
            ours = json.loads(subprocess.check_output([sys.executable, *command]))["ips"]["value"]
            peer = subprocess.check_output([peer_python, "-m", "benchmarks.play_vw_logs", file])
            yield f"{kind}: {ours:.6f}, and by vw-estimators {float(peer):.6f}"
