"""How a network's output stands for a reward, whatever the reward's scale."""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import Self

import numpy as np

from rlfw.core.types import Array


@dataclass(frozen=True)
class RewardScale:
    """An output is in standard deviations from `mean`, or if `log`, in log odds from it."""

    log: bool
    mean: float = 0.5
    deviation: float = 0.0
    rows: float = 0.0
    """This and the next two are the discounted count, mean and scatter of all rewards so far."""
    level: float = 0.0
    scatter: float = 0.0

    def following(self, reward: Array, fade: float) -> Self:
        """It shrinks only as rows fade: a good policy's even rewards must not blow up the rest."""
        reward, earlier = reward.astype(np.float64), fade * self.rows
        rows = earlier + len(reward)
        level = self.level + float(np.sum(reward - self.level)) / rows
        scatter = fade * self.scatter + earlier * (level - self.level) ** 2
        scatter += float(np.sum((reward - level) ** 2))

        mean, deviation = level, math.sqrt(scatter / rows)
        if deviation < self.deviation * fade:
            mean, deviation = self.mean, self.deviation * fade
        elif self.log:
            # A moving centre would shift every prediction, which the network would have to undo.
            mean = self.mean if self.deviation else (level * rows + 1) / (rows + 2)
        return type(self)(self.log, mean, deviation, rows, level, scatter)

    @property
    def spread(self) -> float:
        """The standard deviation of all rewards so far."""
        return math.sqrt(self.scatter / self.rows) if self.rows else 0.0

    @property
    def unit(self) -> float:
        """The size of a typical difference between rewards."""
        return self.deviation or abs(self.mean) or 1.0

    @property
    def offset(self) -> float:
        """What is added to an output to give the prediction that the loss sees."""
        return math.log(self.mean / (1 - self.mean)) if self.log else 0.0

    def target(self, reward: Array) -> Array:
        return reward if self.log else (reward - np.float64(self.mean)) / self.unit

    def predicted(self, output: Array, xp: ModuleType = np) -> Array:
        """In the units of `target`."""
        chance: Array = (1 + xp.tanh((output + self.offset) / 2)) / 2
        return chance if self.log else output

    def error(self, output: Array, reward: Array) -> Array:
        error: Array = self.predicted(output) - self.target(reward)
        return error

    def loss(self, output: Array, reward: Array) -> Array:
        logit = output + self.offset
        loss: Array = (
            np.logaddexp(0, logit) - reward * logit
            if self.log
            else (output - self.target(reward)) ** 2
        )
        return loss

    def reward(self, output: Array, xp: ModuleType = np) -> Array:
        return self.predicted(output, xp) if self.log else self.mean + self.unit * output
