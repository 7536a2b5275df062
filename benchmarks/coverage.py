"""Measures how often the off-policy intervals hold the truth, on logs whose truth is known."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import softmax

from rlfw.core.types import Array
from rlfw.ope.evaluation import Evaluation, evaluate
from rlfw.ope.reward_model import RewardModel
from rlfw.ope.sums import EstimatorSums

_ARMS, _FEATURES, _READERS = 10, 5, 20_000
ESTIMATES = ("ips", "snips", "dr", "lift")


class Regime(NamedTuple):
    reward: Literal["gaussian", "clicks", "revenue"]
    rate: float
    """The share of rows with a click."""
    heaviest: int
    """About the largest weight. At 10, the logger is near uniform."""
    rows: int


REGIMES = [
    Regime("gaussian" if rate == 1 else "clicks", rate, heaviest, rows)
    for rate in (1, 0.1, 0.015)
    for heaviest in (10, 100)
    for rows in (500, 2000, 10_000)
] + [
    Regime("revenue", 0.1, 10, 10_000),
    Regime("revenue", 0.1, 100, 2000),
    Regime("gaussian", 1, 1000, 500),
    Regime("gaussian", 1, 1000, 10_000),
    Regime("clicks", 0.015, 1000, 10_000),
]


class World:
    """Simulates logs from a finite set of readers, so that a policy's value is an exact sum."""

    def __init__(self, regime: Regime, *, no_better: bool = False) -> None:
        rng = np.random.default_rng(0)
        self._regime = regime
        self._contexts = rng.normal(size=(_READERS, _FEATURES)).astype(np.float32)
        appeal, habit, error = self._contexts @ rng.normal(0, 0.3, (3, _FEATURES, _ARMS))
        # Not linear, so that the reward model is wrong, as it is on real logs.
        appeal += rng.normal(0, 0.3, _ARMS) + 0.5 * np.sin(2 * np.roll(appeal, 1, 1))
        odds = np.exp(0.6 * appeal)
        clicks = np.minimum(regime.rate * odds / odds.mean(), 1)
        self._means = 1 + appeal if regime.reward == "gaussian" else clicks
        floor = 1 / regime.heaviest if regime.heaviest > _ARMS else 0.08
        self._logger = floor + (1 - _ARMS * floor) * softmax(4 * (habit + appeal / 2), axis=1)
        self._policy = softmax(5 * (appeal + error), axis=1)
        if no_better:
            worst = np.eye(_ARMS)[self._means.argmin(1)]
            lead = self._value(self._policy) - self._value(self._logger)
            # Whole readers get their worst arm, which keeps the weights as heavy as they were.
            gains = ((worst - self._policy) * self._means).sum(1).cumsum() / _READERS
            spoiled = np.searchsorted(-gains, lead) + 1
            self._policy[:spoiled] = worst[:spoiled]
        value = self._value(self._policy)
        self.truth = dict.fromkeys(ESTIMATES, value) | {"lift": value - self._value(self._logger)}

    def _value(self, policy: Array) -> float:
        return float((policy * self._means).sum(1).mean())

    def _log(self, rng: np.random.Generator) -> dict[str, Array]:
        """The arguments of `EstimatorSums.add` for one simulated log."""
        rows = self._regime.rows
        row, slot, reader = np.arange(rows), np.zeros(rows, int), rng.integers(_READERS, size=rows)
        arm = (self._logger[reader].cumsum(1)[:, :-1] < rng.random((rows, 1))).sum(1)
        context, mean = self._contexts[reader], self._means[reader, arm]
        if self._regime.reward == "gaussian":
            reward = rng.normal(mean)
        else:
            reward = (rng.random(rows) < mean).astype(float)
        if self._regime.reward == "revenue":
            reward *= rng.lognormal(-0.5, 1, rows)  # Its mean is 1.
        model = RewardModel(_FEATURES, _ARMS, 1)
        model.add(row, context, arm, slot, reward)
        predictions = model.predict(row, context, slot)
        return {
            "reward": reward,
            "propensity": self._logger[reader, arm],
            "chance": self._policy[reader, arm],
            "predicted": predictions[row, arm],
            "expected": (predictions * self._policy[reader]).sum(1),
        }

    def evaluations(self, trials: int) -> Iterator[Evaluation]:
        rng = np.random.default_rng([int(1000 * self._regime.rate), *self._regime[2:]])
        for _ in range(trials):
            sums = EstimatorSums()
            sums.add(**self._log(rng))
            yield evaluate(sums)


class RareHeavyRows:
    """The case of Karampatziakis, Langford and Mineiro 2020: weights of 0, 2 and 1,000.

    Their mean is 1 and their mean square 100. The two kinds of row have click rates of their own.
    """

    _WEIGHTS = np.array([0, 2, 1000])
    _HEAVY = 98 / (1000**2 - 2 * 1000)
    _SHARES = np.array([0.5 + 499 * _HEAVY, 0.5 - 500 * _HEAVY, _HEAVY])

    def __init__(self, rows: int) -> None:
        self._rows, self.truth = rows, dict[str, float]()

    def evaluations(self, trials: int) -> Iterator[Evaluation]:
        rng = np.random.default_rng(self._rows)
        for _ in range(trials):
            rates, kind = rng.random(3), rng.choice(3, self._rows, p=self._SHARES)
            value = float(self._SHARES * self._WEIGHTS @ rates)
            self.truth = dict.fromkeys(ESTIMATES, value) | {"lift": value - self._SHARES @ rates}
            reward = (rng.random(self._rows) < rates[kind]).astype(float)
            mean, sums = np.full(self._rows, reward.mean()), EstimatorSums()
            propensity = 1 / np.maximum(2, self._WEIGHTS[kind])
            sums.add(
                reward=reward, propensity=propensity, chance=kind > 0, predicted=mean, expected=mean
            )
            yield evaluate(sums)


class FewUsers:
    """300 users, each with a click rate and a favourite of two arms. Activity is log-normal."""

    def __init__(self, inequality: float, rows: int = 20_000) -> None:
        """`inequality` is the deviation of the logarithm of a user's activity."""
        self._inequality, self._rows = inequality, rows
        self.truth = dict.fromkeys(ESTIMATES, 0.22) | {"lift": 0.02}

    def evaluations(self, trials: int) -> Iterator[Evaluation]:
        rng, rows = np.random.default_rng(0), self._rows
        for _ in range(trials):
            activity = rng.lognormal(0, self._inequality, 300)
            user = rng.choice(300, rows, p=activity / activity.sum())
            rate, liking = rng.beta(2, 8, 300), rng.uniform(-0.4, 0.6, 300)
            first = rng.random(rows) < 0.5
            reward = rng.random(rows) < rate[user] * (1 + np.where(first, 1, -1) * liking[user])
            mean, sums = np.full(rows, reward.mean()), EstimatorSums()
            unit = rng.integers(1, 2**63, 300, np.uint64)[user]
            half = np.full(rows, 0.5)
            sums.add(
                reward=reward,
                propensity=half,
                chance=first,
                predicted=mean,
                expected=mean,
                unit=unit,
            )
            yield evaluate(sums)


def shares(world: World | RareHeavyRows | FewUsers, trials: int) -> dict[str, float]:
    """Maps each estimate to its interval's coverage, and two verdicts to their share of trials."""
    counts: Counter[str] = Counter()
    for evaluation in world.evaluations(trials):
        counts[evaluation.verdict] += 1
        for name in ESTIMATES:
            _, low, high = getattr(evaluation, name) or (None, None, None)
            counts[name] += (
                low is not None and high is not None and low <= world.truth[name] <= high
            )
    return {name: counts[name] / trials for name in (*ESTIMATES, "better", "withheld")}


def coverage(trials: int = 500) -> Iterator[str]:
    """Yields a Markdown table of the coverage in each regime."""
    yield "| Reward | Weights to | Rows | IPS | SNIPS | DR | Lift | Withheld | False `better` |"
    yield "|---" * 9 + "|"
    for regime in REGIMES:
        found = shares(World(regime), trials)
        figures = [found[name] for name in (*ESTIMATES, "withheld")]
        figures.append(shares(World(regime, no_better=True), trials)["better"])
        rate = "" if regime.reward == "gaussian" else f" at {100 * regime.rate:g}%"
        cells = [f"{regime.reward}{rate}", f"{regime.heaviest:,}", f"{regime.rows:,}"]
        yield f"| {' | '.join(cells + [f'{100 * figure:.1f}' for figure in figures])} |"


def hard_cases(trials: int = 1000) -> Iterator[str]:
    """Yields a Markdown table of the coverage with rare heavy rows, and with few users."""
    yield "| Log | IPS | SNIPS | DR | Lift | Withheld |"
    yield "|---" * 6 + "|"
    worlds: dict[str, RareHeavyRows | FewUsers] = {
        **{
            f"Weights of 0, 2 and 1,000; {n:,} rows": RareHeavyRows(n)
            for n in (113, 2336, 14_385, 88_587)
        },
        **{f"300 users, inequality {sigma}": FewUsers(sigma) for sigma in (1, 2, 3)},
    }
    for name, world in worlds.items():
        found = shares(world, trials)
        figures = (f"{100 * found[key]:.1f}" for key in (*ESTIMATES, "withheld"))
        yield f"| {name} | {' | '.join(figures)} |"
