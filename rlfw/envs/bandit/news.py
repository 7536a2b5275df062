"""A news site whose articles last a day or two, and whose readers click or do not."""

import math

import numpy as np

from rlfw.core.extensions import Description
from rlfw.core.seeding import generator
from rlfw.core.state import State
from rlfw.core.types import Arms, Array, Observation
from rlfw.envs.bandit.base import DailyBandit, Rounds
from rlfw.envs.bandit.settings import NewsSettings

_BASE_LOG_ODDS = -2.5
# Standard deviations, in log odds, of what the features explain.
_MATCH, _ARTICLE, _READER = 1.0, 0.5, 0.5


class News(DailyBandit):
    """A news site whose articles last a day or two, and whose readers click or do not.

    Readers and articles are standard normal vectors. A click's log odds are the sum of their match,
    a term for each alone, and the article's hidden quality, which only clicks reveal. Articles are
    numbered as they are published, and the oldest retire first.
    """

    def __init__(self, settings: NewsSettings, seed: int) -> None:
        super().__init__(
            settings,
            seed,
            context_size=settings.context_size,
            num_arms=settings.num_arms,
            changing_arms=True,
            arm_features=settings.article_size if settings.show_features else 0,
        )
        self._settings = settings
        self._draw_tastes(seed)

    def _draw_tastes(self, seed: int) -> None:
        """Draws the readers' tastes: `[2, reader + 1, article + 1]`, at first and after a drift."""
        readers, articles = self._settings.context_size, self._settings.article_size
        tastes = generator(seed, "tastes").standard_normal((2, readers + 1, articles + 1))
        for taste in tastes:
            for part, size in (
                (taste[:-1, :-1], _MATCH),
                (taste[-1, :-1], _ARTICLE),
                (taste[:-1, -1], _READER),
            ):
                part *= size / np.linalg.norm(part)
        tastes[:, -1, -1] = 0
        self._site_seed, self._tastes = seed, tastes

    def _generate(self, rows: int) -> Rounds:
        settings, day = self._settings, self._row // self._day_size
        readers, luck, available = self._random_rows(rows, self._draw)
        ids = day * settings.new_per_day + np.arange(settings.num_arms, dtype=np.int32)
        articles = np.array([self._article(number) for number in ids.tolist()])
        features, quality = articles[:, :-1], articles[:, -1]

        angle = settings.drift / 1000 * day * self._day_size
        taste = math.cos(angle) * self._tastes[0] + math.sin(angle) * self._tastes[1]
        explained = _with_one(readers) @ taste @ _with_one(features).T
        click_rate = 1 / (1 + np.exp(-(_BASE_LOG_ODDS + explained + settings.quality * quality)))
        shown = features if settings.show_features else None
        arms = Arms(ids=ids, available=available, features=shown)
        return Rounds(Observation(readers, arms), click_rate, luck[:, None] < click_rate)

    def _article(self, number: int) -> Array:
        """Returns an article's features, followed by its quality."""
        rng = generator(self._site_seed, "article", number)
        return rng.standard_normal(self._settings.article_size + 1, np.float32)

    def _draw(self, rng: np.random.Generator, count: int) -> tuple[Array, Array, Array]:
        settings = self._settings
        readers = rng.standard_normal((count, settings.context_size), np.float32)
        luck, unread = rng.random(count), rng.random((count, settings.num_arms))
        # No reader has read everything.
        least = np.minimum(settings.already_read, unread.max(axis=1, keepdims=True))
        return readers, luck, unread >= least

    def describe(self) -> Description:
        settings = self._settings
        return Description(
            protocol=f"simulated news with {settings.num_arms} articles, {settings.new_per_day} "
            f"of them new each day; {settings.describe_day()}",
            preprocessing={"steps": ["Pass readers and articles as they are, as float32."]},
        )

    def get_state(self) -> State:
        return super().get_state() | {"site_seed": self._site_seed}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._draw_tastes(state["site_seed"])


def _with_one(rows: Array) -> Array:
    return np.column_stack([rows, np.ones(len(rows))])
