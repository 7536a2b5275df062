"""Small logs of a uniform policy, in which each device has an arm that always pays."""

import csv
import datetime
from pathlib import Path

import numpy as np

import rlfw
from rlfw.daily.store import Store, loaded

ARMS = ("arts", "news", "sport")
BEST = {"phone": "sport", "desk": "news", "tablet": "arts"}
LINEAR = ("agent=linear_ts", "buffer=deque")
NEURAL = ("agent.hidden_units=[8]", "agent.updates_per_day=8", "buffer=deque")
DATED = ("columns.time=time", "columns.ignore=[id]")
BY_ID = ("columns.time=time", "columns.id=id")
UNDATED = ("columns.ignore=[id,time]",)


def day(number, count=60, best=BEST, arms=ARMS):
    """The rows of day `number` of January 2026, evenly spread over it."""
    rng, rows = np.random.default_rng(number), []
    for row in range(count):
        device, action = str(rng.choice(list(best))), str(rng.choice(arms))
        time = datetime.datetime(2026, 1, number) + datetime.timedelta(
            seconds=86_400 * row // count
        )
        rows.append(
            {
                "id": f"{number:02}{row:05}",
                "time": time.isoformat(),
                "age": round(float(rng.uniform(18, 80)), 2),
                "device": device,
                "member": ("true", "false")[row % 2],
                "action": action,
                "propensity": round(1 / len(arms), 6),
                "reward": int(action == best[device]),
            }
        )
    return rows


def without(rows, *names):
    return [{key: value for key, value in row.items() if key not in names} for row in rows]


def contexts(rows):
    return without(rows, "action", "propensity", "reward")


def renamed(rows, **names):
    return [{names.get(key, key): value for key, value in row.items()} for row in rows]


def write(name, rows, header=None, encoding="utf-8", **dialect):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with Path(name).open("w", newline="", encoding=encoding) as stream:
        writer = csv.DictWriter(stream, header or list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return str(name)


def read(name):
    with Path(name).open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def state(model, version=None):
    return loaded(Store(Path(model)).read(version).state)


def weights(model, version=None):
    return Store(Path(model)).read(version).state["learner/weights_sha256"]


def learned(result):
    return {one["day"]: one["rows"] for one in result["days"] if one["rows"]}


def total(result):
    return sum(learned(result).values())


def clicks(seed, count=1500, rates=(0.1, 0.2, 0.3), arms=ARMS, **more):
    """Rows of a uniform policy with a random click. `more` has a function of each row and `rng`."""
    rng, rows = np.random.default_rng(seed), []
    for arm in rng.integers(len(arms), size=count).tolist():
        row = {"device": ("phone", "desk")[rng.integers(2)], "action": arms[arm]}
        row |= {"propensity": 1 / len(arms), "reward": int(rng.random() < rates[arm])}
        for name, cell in more.items():
            row[name] = cell(row, rng)
        rows.append(row)
    return rows


def best_arm(model, **row):
    scores = rlfw.load_model(model).act(row).scores
    return max(scores, key=scores.get)
