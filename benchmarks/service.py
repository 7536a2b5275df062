"""`rlfw daily serve`: its load, what it keeps through kills and swaps, and its regret."""

import asyncio
import contextlib
import itertools
import json
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.daily import daily
from benchmarks.news_site import Site
from benchmarks.service_client import Connection, serving
from rlfw.core.types import Decision, Regret
from rlfw.daily.store import Store
from rlfw.envs.bandit.news import News
from rlfw.envs.bandit.settings import NewsSettings
from rlfw.logs.events.service_log import segments

_CONNECTIONS, _SECONDS, _TIMES = 16, 10, 20
_TOPICS = ("arts", "cars", "food", "money", "sport")
_DROPPED = (OSError, asyncio.IncompleteReadError)


def _request(number: int) -> dict[str, Any]:
    """A reader with ten features, and ten of 50 stories with four each."""
    rng = random.Random(number)
    user = {"age": rng.randint(18, 80), "likes": rng.choice(_TOPICS), "member": rng.random() < 0.3}
    visit = {f"signal_{n}": round(rng.gauss(0, 1), 4) for n in range(6)}
    stories = [
        {"topic": _TOPICS[n % 5], "words": 100 + 37 * n, "video": n % 3 == 0, "age": rng.random()}
        | {"id": f"story-{n}"}
        for n in rng.sample(range(50), 10)
    ]
    return {
        "contextFeatures": [{"user": user}, {"device": rng.choice(("phone", "desk"))}, visit],
        "actions": [{"id": story.pop("id"), "features": [story]} for story in stories],
    }


async def _visit(connection: Connection, number: int) -> Any:
    body: dict[str, Any] = _request(number) | {"eventId": f"visit-{number}"}
    answer = await connection.rank(body)
    topic = _TOPICS[int(answer["rewardActionId"].removeprefix("story-")) % 5]
    await connection.reward(
        answer["eventId"], int(topic == body["contextFeatures"][0]["user"]["likes"])
    )
    return answer


def _train_first_model(folder: Path) -> None:
    async def visits(port: int) -> None:
        with contextlib.closing(await Connection.open(port)) as connection:
            for number in range(3000):
                await _visit(connection, number)

    with serving(folder) as server:
        asyncio.run(visits(server.port))
    daily("train", str(folder / "model"), str(folder / "logs"))


def load() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as scratch:
        _train_first_model(folder := Path(scratch))
        with serving(folder) as server:
            rate = len(asyncio.run(_latencies(server.port, None))) / _SECONDS
            yield f"{rate:,.0f} rank calls a second, over {_CONNECTIONS} connections"
            for paced in (500, rate / 2):
                median, tail = np.percentile(asyncio.run(_latencies(server.port, paced)), [50, 99])
                yield f"at {paced:,.0f}: median {median:.1f} ms, 99th percentile {tail:.1f} ms"


async def _latencies(port: int, rate: float | None) -> list[float]:
    """With a `rate`, calls are due at random times, and each is timed from when it was due."""
    bodies, latencies = itertools.cycle([_request(n) for n in range(2000)]), []
    connections = [await Connection.open(port) for _ in range(_CONNECTIONS)]
    rng, start = random.Random(0), time.perf_counter()
    gaps = (rng.expovariate(rate) if rate else 0.0 for _ in itertools.count())
    times = itertools.accumulate(gaps, initial=start)

    async def call(connection: Connection) -> None:
        while time.perf_counter() < start + _SECONDS:
            due = next(times) if rate else time.perf_counter()
            await asyncio.sleep(due - time.perf_counter())
            await connection.rank(next(bodies))
            latencies.append(1000 * (time.perf_counter() - due))
        connection.close()

    await asyncio.gather(*map(call, connections))
    return latencies


class _Visitors:
    """Clients that retry each visit until both of its calls are answered."""

    def __init__(self) -> None:
        self.numbers, self.answers, self.retries = itertools.count(10**6), dict[str, Any](), 0
        self.stopping = False

    async def visit(self, port: int) -> None:
        connection = None
        while not self.stopping:
            number = next(self.numbers)
            while f"visit-{number}" not in self.answers:
                try:
                    connection = connection or await Connection.open(port)
                    self.answers[f"visit-{number}"] = await _visit(connection, number)
                except _DROPPED:
                    self.retries, connection = self.retries + bool(connection), None
                    await asyncio.sleep(0.02)


def survival() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as scratch:
        _train_first_model(folder := Path(scratch))
        visitors, model = _Visitors(), folder / "model"
        yield from asyncio.run(_disturb(folder, visitors))
        lines = (line for file in segments(folder / "logs") for line in file.open())
        logged = [record for record in map(json.loads, lines) if "c" in record][3000:]
        copies = Counter(record["EventId"] for record in logged)
        lost = len(visitors.answers) - sum(
            visitors.answers[one["EventId"]]["ranking"][0]
            == {"id": one["c"]["_multi"][one["a"][0] - 1]["_tag"], "probability": one["p"][0]}
            for one in logged
        )
        doubled, versions = copies.total() - len(copies), {one["VWState"]["m"] for one in logged}
        events = f"{len(visitors.answers):,} events by {len(versions)} versions"
        yield f"{events}: {lost} lost, {doubled} doubled"
        daily("train", str(model), str(folder / "logs"), "--version=1")
        yield f"train learned {Store(model).read().state['learner/rows'] - 3000:,} of them"


async def _disturb(folder: Path, visitors: _Visitors) -> list[str]:
    with serving(folder) as server:
        port = server.port
        clients = asyncio.gather(*(visitors.visit(port) for _ in range(8)))
        with contextlib.closing(await Connection.open(port)) as watcher:
            for swap in range(_TIMES):
                command = ["daily", "rollback", str(folder / "model"), f"--to={(swap + 1) % 2}"]
                child = await asyncio.create_subprocess_exec(
                    sys.executable, "-m", "rlfw", *command, stdout=asyncio.subprocess.DEVNULL
                )
                await child.wait()
                await watcher.await_version(swap + 2)
        in_swaps = visitors.retries
        server.process.kill()
    for kill in range(_TIMES):
        with serving(folder, f"--workers={1 + kill % 2}", port=port) as server:
            before = len(visitors.answers)
            while len(visitors.answers) < before + 100:
                await asyncio.sleep(random.Random(kill).uniform(0.01, 0.2))
            if kill == _TIMES - 1:
                visitors.stopping = True
                await clients
            server.process.kill()
        await asyncio.sleep(0.2)  # Workers end a moment after their parent.
    return [
        f"{_TIMES} swaps: {in_swaps} failed requests",
        f"{_TIMES} kills: {visitors.retries - in_swaps} requests retried",
    ]


def news() -> Iterator[str]:
    """The readers of `daily-news`, through the service and through files."""
    regrets = []
    for seed in range(3):
        with tempfile.TemporaryDirectory() as scratch:
            with serving(folder := Path(scratch)) as server:
                over_http = asyncio.run(_news_days(folder, server.port, seed))
            site = Site(folder / "files", 1000, seed)
            site.run(daily, str(folder / "files/model"), 30)
        regrets.append([one.normalized or 0.0 for one in (over_http, sum(site.regrets, Regret()))])
        yield "seed {}: normalised regret {:.1f} over HTTP, {:.1f} through files".format(
            seed, *regrets[-1]
        )
    yield "mean: {:.1f} and {:.1f}".format(*map(statistics.fmean, zip(*regrets, strict=True)))


async def _news_days(folder: Path, port: int, seed: int) -> Regret:
    env, regret = News(NewsSettings(day_size=1000, num_envs=1000), seed), Regret()
    with contextlib.closing(await Connection.open(port)) as connection:
        for day in range(30):
            observation = env.observe()
            arms = observation.arms
            assert arms is not None
            assert arms.features is not None
            stories = [
                {"id": f"story-{story}", "features": [{"topic": topics}]}
                for story, topics in zip(arms.ids, arms.features.tolist(), strict=True)
            ]
            shown = []
            for row, taste in enumerate(observation.values.tolist()):
                read = [f"story-{story}" for story in arms.ids[~arms.available[row]]]
                body = {"contextFeatures": [{"taste": taste}], "eventId": f"{seed}-{day}-{row}"}
                answer = await connection.rank(body | {"actions": stories, "excludedActions": read})
                shown.append(int(answer["rewardActionId"].removeprefix("story-")))
            step = env.step(Decision(np.array(shown)))
            regret += step.regret or Regret()
            for row, click in enumerate(step.reward.tolist()):
                await connection.reward(f"{seed}-{day}-{row}", click)
            daily("train", str(folder / "model"), str(folder / "logs"))
            await connection.await_version(day + 1)
    return regret
