"""Bandits whose rows come from a labelled table: any table, UCI's Statlog and UCI's Mushroom."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import xxhash

from rlfw.core.errors import UsageError, counted
from rlfw.core.extensions import Description
from rlfw.core.seeding import generator
from rlfw.core.state import State
from rlfw.core.types import Array, Observation
from rlfw.envs.bandit.base import DailyBandit, Rounds
from rlfw.envs.bandit.table_settings import (
    ClassificationSettings,
    MushroomSettings,
    StatlogSettings,
    TableSettings,
)
from rlfw.tables.encoder import Encoder
from rlfw.tables.fitting import fit_encoder
from rlfw.tables.labels import Labels, warn_of_leaks
from rlfw.tables.settings import FeatureSettings
from rlfw.tables.table import Chunk, Table

_STATLOG_ROWS, _MUSHROOM_ROWS = 43_500, 8_124
_CLASS_NAMES = ("edibility", "class", "poisonous", "label", "target")

_log = logging.getLogger(__name__)

_REPLAYED = "evaluation replays rows that training saw"
_MEAL, _POISONING = 5.0, -35.0


@dataclass(frozen=True)
class Examples:
    """A labelled table, encoded."""

    encoder: Encoder
    compact: Array
    """The rows, for `encoder.expand`."""
    labels: Array
    """`[rows]`: the best arm."""
    arms: Sequence[str]

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the encoded rows, which stays the same if the table changes its format."""
        widths = [len(column.features) for column in self.encoder.columns]
        digest = xxhash.xxh128(repr((widths, list(self.arms))).encode())
        digest.update(self.labels.astype("<i4").tobytes())
        for start in range(0, len(self.compact), 4096):
            # NaN and 0 each have several bit patterns.
            rows = np.nan_to_num(self.compact[start : start + 4096], nan=np.inf) + np.float32(0)
            digest.update(rows.astype("<f4").tobytes())
        return digest.hexdigest()


def read_labelled(settings: ClassificationSettings) -> Examples:
    table = settings.open()
    name = table.find(settings.label, "env.label")
    labels = Labels(name, "env.label")
    chunks = labels.noting(table.chunks())
    encoder = fit_encoder(table, settings, without=[name], chunks=chunks, complete=True)
    arms, rows = labels.classes()
    compact = _compact(table, encoder, len(rows))
    warn_of_leaks(encoder, compact, rows, settings.prefix)
    return Examples(encoder, compact, rows, arms)


def read_statlog(settings: StatlogSettings) -> Examples:
    table, label = _open_uci(settings, "Statlog")
    arms = [str(number) for number in range(1, 8)]
    labels = []
    for chunk in table.chunks():
        for name in table.names:
            _check_cells(settings, chunk, name, np.isnan(chunk.try_numbers(name)[0]), "a number")
        labels.append(_label_arms(settings, chunk, label, arms))
    return _uci_examples(table, FeatureSettings(), label, labels, arms, _STATLOG_ROWS)


def read_mushroom(settings: MushroomSettings) -> Examples:
    """Reads UCI's Mushroom. A `?` is a category too, which gives the paper's 117 features."""
    table, label = _open_uci(settings, "Mushroom")
    labels = [_label_arms(settings, chunk, label, ["p", "e"]) for chunk in table.chunks()]
    features = FeatureSettings(categorical=tuple(table.names))
    return _uci_examples(table, features, label, labels, ["pass", "eat"], _MUSHROOM_ROWS)


def _open_uci(settings: TableSettings, title: str) -> tuple[Table, str]:
    """Opens a UCI table, and finds its class column: by name, or else at UCI's position."""
    table = settings.open()
    if len(table.names) != len(settings.names):
        raise UsageError(
            f"{table.path} has {counted(len(table.names), 'column')}, and {title} has "
            f"{len(settings.names)}. {settings.origin} For other tables, use env=classification."
        )
    place = next(place for place, name in enumerate(settings.names) if name in _CLASS_NAMES)
    return table, next((name for name in _CLASS_NAMES if name in table.names), table.names[place])


def _label_arms(settings: TableSettings, chunk: Chunk, name: str, classes: Sequence[str]) -> Array:
    values, rows = chunk.categories(name)
    known = {label: arm for arm, label in enumerate(classes)}
    arms: Array = np.array([known.get(value, -1) for value in values], np.int32)[rows]
    _check_cells(settings, chunk, name, arms < 0, f"one of the classes {', '.join(classes)}")
    return arms


def _check_cells(settings: TableSettings, chunk: Chunk, name: str, bad: Array, wanted: str) -> None:
    if bad.any():
        raise chunk.fault(int(bad.argmax()), name, f"is not {wanted}. {settings.origin}")


def _uci_examples(
    table: Table,
    features: FeatureSettings,
    label: str,
    labels: Sequence[Array],
    arms: Sequence[str],
    published_rows: int,
) -> Examples:
    encoder = fit_encoder(table, features, without=[label], complete=True)
    rows = np.concatenate(labels)
    if len(rows) != published_rows:
        _log.warning(
            f"{table.path} has {counted(len(rows), 'row')}, and UCI's file has {published_rows:,}, "
            "so the regret cannot be compared with published figures."
        )
    return Examples(encoder, _compact(table, encoder, len(rows)), rows, arms)


def _compact(table: Table, encoder: Encoder, rows: int) -> Array:
    compact, done = np.empty((rows, encoder.compact_width), np.float32), 0
    for chunk in table.chunks():
        start, done = done, done + len(chunk)
        if done <= rows:
            compact[start:done] = encoder.compact(chunk)
    if done != rows:
        raise UsageError(
            f"{table.path} changed while it was read. Start again once it is complete."
        )
    return compact


class _TableBandit(DailyBandit):
    def __init__(
        self, settings: TableSettings, seed: int, examples: Examples, task: str, length: int
    ) -> None:
        features, arms = len(examples.encoder.features), len(examples.arms)
        super().__init__(settings, seed, context_size=features, num_arms=arms, length=length)
        self._settings, self._examples, self._task = settings, examples, task
        self._warned = False

    def _observation(self, picked: Array) -> Observation:
        return Observation(self._examples.encoder.expand(self._examples.compact[picked]))

    def spawn(self, seed: int) -> Self:
        if not self._warned:
            self._warned = True
            _log.warning(
                f"In this env, {_REPLAYED}, so its return may flatter the policy. "
                "The run's normalized_regret scores each decision before it is learned from."
            )
        return super().spawn(seed)

    def describe(self) -> Description:
        encoder = self._examples.encoder
        return Description(
            protocol=f"{self._task}; {self._settings.describe_day()}; {_REPLAYED}",
            preprocessing={
                "steps": [
                    "Encode each of `columns` in order, giving `features` as float32.",
                    "A number becomes (value - mean) / deviation, or 0 if deviation is 0.",
                    "A boolean becomes 0 or 1, and a category one-hot over `categories`.",
                    "A missing cell becomes zeros. Where `missing` is true, add a 0/1 mark of it.",
                ],
                "columns": encoder.get_state()["columns"],
                "features": encoder.features,
            },
            actions=self._examples.arms,
        )

    def get_state(self) -> State:
        return super().get_state() | {"fingerprint": self._examples.fingerprint}

    def set_state(self, state: State) -> None:
        if state["fingerprint"] != self._examples.fingerprint:
            raise UsageError(
                f"The data in {self._settings.path} is not what this run was trained on. "
                "Give env.path the original file, or start a new run."
            )
        super().set_state(state)


class _ShuffledTable(_TableBandit):
    """Classification as a bandit: each row comes once, and its label's arm pays 1."""

    def __init__(self, settings: TableSettings, seed: int, examples: Examples, title: str) -> None:
        rows = len(examples.labels)
        task = f"{title}: {rows:,} shuffled rows, with reward 1 for the right label"
        self._rows = rows
        super().__init__(settings, seed, examples, task, length=rows)

    def _start(self, seed: int, row: int) -> None:
        super()._start(seed, row)
        self._order = generator(seed, "order").permutation(self._rows)

    def _generate(self, rows: int) -> Rounds:
        picked = self._order[self._row : self._row + rows]
        rewards = np.zeros((rows, self.spec.num_actions))
        rewards[np.arange(rows), self._examples.labels[picked]] = 1
        return Rounds(self._observation(picked), rewards, rewards)


class Classification(_ShuffledTable):
    def __init__(self, settings: ClassificationSettings, seed: int) -> None:
        super().__init__(settings, seed, read_labelled(settings), f"column {settings.label}")


class Statlog(_ShuffledTable):
    def __init__(self, settings: StatlogSettings, seed: int) -> None:
        super().__init__(settings, seed, read_statlog(settings), "Statlog (Shuttle)")


class Mushroom(_TableBandit):
    """The mushroom bandit of Riquelme et al. 2018.

    Arm 0 passes and pays 0. Arm 1 eats, and pays 5, or for a poisonous one 5 or -35 at even odds.
    """

    def __init__(self, settings: MushroomSettings, seed: int) -> None:
        task = f"Mushroom: {settings.draws:,} draws with replacement"
        super().__init__(settings, seed, read_mushroom(settings), task, length=settings.draws)

    def _generate(self, rows: int) -> Rounds:
        picked, unlucky = self._random_rows(rows, self._draw)
        poisonous = self._examples.labels[picked] == 0
        expected, rewards = np.zeros((2, rows, 2))
        expected[:, 1] = np.where(poisonous, (_MEAL + _POISONING) / 2, _MEAL)
        rewards[:, 1] = np.where(poisonous & unlucky, _POISONING, _MEAL)
        return Rounds(self._observation(picked), expected, rewards)

    def _draw(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        return rng.integers(len(self._examples.labels), size=count), rng.random(count) < 0.5
