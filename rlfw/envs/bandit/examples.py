"""Reads the labelled tables that bandits are made from, and checks that UCI's are UCI's."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xxhash

from rlfw.core.errors import UsageError, counted
from rlfw.core.types import Array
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


@dataclass(frozen=True)
class Examples:
    encoder: Encoder
    compact: Array
    """`[rows, columns]`, for `encoder.expand`."""
    labels: Array
    """`[rows]`: the best arm."""
    arms: Sequence[str]

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of the encoded rows, so a table that is saved in another format keeps it."""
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
            _check(settings, chunk, name, np.isnan(chunk.try_numbers(name)[0]), "a number")
        labels.append(_arms(settings, chunk, label, arms))
    return _uci_examples(table, FeatureSettings(), label, labels, arms, _STATLOG_ROWS)


def read_mushroom(settings: MushroomSettings) -> Examples:
    """A `?` is a category like any other, which gives the paper's 117 features."""
    table, label = _open_uci(settings, "Mushroom")
    labels = [_arms(settings, chunk, label, ["p", "e"]) for chunk in table.chunks()]
    features = FeatureSettings(categorical=tuple(table.names))
    return _uci_examples(table, features, label, labels, ["pass", "eat"], _MUSHROOM_ROWS)


def _open_uci(settings: TableSettings, title: str) -> tuple[Table, str]:
    """Also returns the column of the classes: the one so named, else the one in UCI's place."""
    table = settings.open()
    if len(table.names) != len(settings.names):
        raise UsageError(
            f"{table.path} has {counted(len(table.names), 'column')}, and {title} has "
            f"{len(settings.names)}. {settings.origin} For other tables, use env=classification."
        )
    place = next(place for place, name in enumerate(settings.names) if name in _CLASS_NAMES)
    return table, next((name for name in _CLASS_NAMES if name in table.names), table.names[place])


def _arms(settings: TableSettings, chunk: Chunk, name: str, classes: Sequence[str]) -> Array:
    values, rows = chunk.categories(name)
    known = {label: arm for arm, label in enumerate(classes)}
    arms: Array = np.array([known.get(value, -1) for value in values], np.int32)[rows]
    _check(settings, chunk, name, arms < 0, f"one of the classes {', '.join(classes)}")
    return arms


def _check(settings: TableSettings, chunk: Chunk, name: str, bad: Array, wanted: str) -> None:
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
    compact, done = np.empty((rows, len(encoder.columns)), np.float32), 0
    for chunk in table.chunks():
        start, done = done, done + len(chunk)
        if done <= rows:
            compact[start:done] = encoder.compact(chunk)
    if done != rows:
        raise UsageError(f"{table.path} changed while it was read. Start again once it is whole.")
    return compact
