"""How often a running total says `better` by mistake, and how soon it says so when it is true."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.closed_loop import closed_loop
from rlfw.core.types import Array
from rlfw.logs import hashing
from rlfw.logs.groups import Group, groups_of
from rlfw.ope.sequential import HoldoutSums, running_lift
from rlfw.ope.sums import PairedSums

_TRIALS, _LOOKS, _ROWS, _ARMS, _USERS = 500, 60, 2000, 8, 3000
_SEGMENTS, _DAYS, _SEEDS, _LOOP_ROWS = 4, 10, 10, 4000


def _days(rng: np.random.Generator, revenue: bool) -> Iterator[tuple[Array, Array]]:
    """Yields units and rewards. Users come back, and differ in their visits and their clicks."""
    visits, rates = np.exp(rng.normal(0, np.array([[1], [0.7]]), (2, _USERS)))
    hashes = hashing.combined([rng.integers(2**62, size=_USERS)])
    for day in range(_LOOKS):
        users = rng.choice(_USERS, _ROWS, p=visits / visits.sum())
        clicks = rng.random(_ROWS) < 0.025 * rates[users] * (1 + 0.3 * (day % 7 > 4))
        yield hashes[users], clicks * (rng.lognormal(3, 1, _ROWS) if revenue else 1.0)


def _holdout_errs(seed: int, revenue: bool) -> bool:
    sums = HoldoutSums()
    for day, (units, rewards) in enumerate(_days(np.random.default_rng(seed), revenue)):
        sums.add(str(day), groups_of(units, 0.05) == Group.HELD_OUT, units, rewards)
        if (found := sums.result(1)) and found.verdict == "better":
            return True
    return False


def _estimate_errs(seed: int, revenue: bool) -> bool:
    """The model explores in 5% of the rows, and all arms are equally good."""
    rng, sums, predicted = np.random.default_rng(seed), PairedSums(), np.zeros(_ROWS)
    for units, rewards in _days(rng, revenue):
        rare = 0.05 / _ARMS
        propensity = np.where(rng.random(_ROWS) < 0.95 + rare, 0.95 + rare, rare)
        logged = {
            "reward": rewards,
            "propensity": propensity,
            "predicted": predicted,
            "unit": units,
        }
        uniform = np.array([np.full(_ROWS, 1 / _ARMS), predicted])
        sums.add(logged, np.array([propensity, predicted]), uniform)
        if running_lift(sums, "uniform", 1).verdict == "better":
            return True
        predicted = np.full(_ROWS, rewards.mean())
    return False


def false_verdicts() -> Iterator[str]:
    kinds: dict[str, Callable[..., bool]] = {"a holdout": _holdout_errs, "uniform": _estimate_errs}
    for name, errs in kinds.items():
        for revenue in (False, True):
            share = np.mean([*map(functools.partial(errs, revenue=revenue), range(_TRIALS))])
            yield f"{'revenue' if revenue else 'clicks'}, against {name}: {share:.1%} ever better"


def _first_better(seed: int) -> tuple[dict[str, int], float]:
    """Returns the first day with that verdict by baseline, and how much the click rate grew."""
    rng, first, means = np.random.default_rng(seed), dict[str, int](), []
    rates = 0.025 + 0.04 * np.eye(_SEGMENTS, _ARMS)
    segments, keenness = rng.integers(_SEGMENTS, size=10**5), rng.lognormal(-0.08, 0.4, 10**5)
    days = [
        {"user_id": users, "segment": np.array([*"abcd"])[segments[users]]}
        for users in rng.integers(10**5, size=(_DAYS, _LOOP_ROWS))
    ]
    with closed_loop(days[0], _ARMS, "holdout.share=0.05", f"seed={seed}") as loop:
        for day, contexts in enumerate(days, 1):
            decisions, users = loop.act(contexts, 100 * seed + day).to_pydict(), contexts["user_id"]
            rate = rates[segments[users], np.array(decisions["action"], int)] * keenness[users]
            means.append(rate.mean())
            found = loop.learn(contexts | decisions | {"reward": rng.binomial(1, rate)}).summary
            for name, total in found.totals.items() if found else ():
                if total.verdict == "better":
                    first.setdefault(name, day)
    return first, means[-1] / means[0]


def power() -> Iterator[str]:
    loops = [*map(_first_better, range(_SEEDS))]
    yield f"the click rate grows by a factor of {np.mean([factor for _, factor in loops]):.2f}"
    for name in ("holdout", "uniform"):
        yield f"first day that is better than {name}: {[first.get(name) for first, _ in loops]}"
    either = [min(first.values(), default=None) for first, _ in loops]
    yield f"than any baseline: {either}"
