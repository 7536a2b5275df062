"""The settings of the bandit envs, in a module of their own that is quick to import."""

from dataclasses import dataclass
from typing import Literal

from rlfw.core.errors import UsageError
from rlfw.core.objectives import REGRET
from rlfw.core.protocols import EnvSettings
from rlfw.core.settings import setting


@dataclass(frozen=True, kw_only=True)
class BanditSettings(EnvSettings):
    """The settings of every `DailyBandit`."""

    kind = "bandit"
    objective = REGRET

    day_size: int = setting(250, "Rows in a day.", low=1)
    num_envs: int = setting(1024, "The most rows that are offered at once.", low=1, high=65_536)

    def describe_day(self) -> str:
        return f"an episode is a day of {self.day_size:,} rows"


@dataclass(frozen=True, kw_only=True)
class SyntheticBanditSettings(BanditSettings):
    """A synthetic contextual bandit whose best arms are known."""

    num_arms: int = setting(5, "Arms to choose from.", low=2, high=10_000)
    context_size: int = setting(8, "Standard normal features in a context.", low=1, high=10_000)
    rewards: Literal["linear", "nonlinear"] = setting("linear", "How rewards follow the context.")
    noise: float = setting(
        0.1, "Standard deviation of reward noise; the signal's is about 1.", low=0
    )
    drift: float = setting(0.0, "Radians by which the arms' weights turn per 1,000 rows.", low=0)


@dataclass(frozen=True, kw_only=True)
class NewsSettings(BanditSettings):
    """Simulated readers, who click on articles that come and go."""

    num_arms: int = setting(20, "Articles that are live on a day.", low=2, high=10_000)
    new_per_day: int = setting(10, "New articles that replace the oldest each day.", low=0)
    context_size: int = setting(8, "Features of a reader.", low=1, high=1000)
    article_size: int = setting(8, "Features of an article.", low=1, high=1000)
    show_features: bool = setting(True, "Give the agent the articles' features, not only ids.")
    quality: float = setting(
        0.3, "Standard deviation, in log odds, of an article's hidden quality.", low=0, high=10
    )
    already_read: float = setting(
        0.1, "Probability that a live article is not available for a reader.", low=0, high=1
    )
    drift: float = setting(0.0, "Radians by which the readers' tastes turn per 1,000 rows.", low=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.new_per_day > self.num_arms:
            raise UsageError(
                f"env.new_per_day={self.new_per_day} is above env.num_arms={self.num_arms}. "
                "Lower env.new_per_day, or raise env.num_arms."
            )


@dataclass(frozen=True, kw_only=True)
class WheelSettings(BanditSettings):
    """The wheel bandit of Riquelme et al. 2018: a test of exploration."""

    delta: float = setting(
        0.5, "The radius outside which the prizes lie; nearer 1 is harder.", low=0, high=1
    )
