"""Infers what a table's columns are, and fits an encoder to them."""

import logging
from collections.abc import Collection, Iterable, Sequence

from rlfw.core.errors import UsageError, counted, listed
from rlfw.tables.encoder import Column, Encoder
from rlfw.tables.profile import Profile, typed_name
from rlfw.tables.settings import MOST_FEATURES, FeatureSettings
from rlfw.tables.table import Chunk, Table

_log = logging.getLogger(__name__)


def fit_encoder(
    table: Table,
    settings: FeatureSettings | None = None,
    *,
    without: Collection[str] = (),
    chunks: Iterable[Chunk] | None = None,
    complete: bool = False,
) -> Encoder:
    """Fits to the columns other than `without`, in one pass over `chunks` or the whole table.

    If `complete`, no other rows will ever come, so there are no features for missing cells and
    categories that these rows lack. Columns are sorted by name, so their order has no effect.
    """
    settings = settings or FeatureSettings()
    prefix = settings.prefix
    columns, rows = fit_columns(table, settings, without, chunks, complete=complete)
    table.log_reading(rows)
    if not columns:
        raise UsageError(
            f"{table.path} has no column to learn from. Check {prefix}ignore and {prefix}separator."
        )
    encoder = checked_encoder(table, columns, prefix)
    _log.info(f"{counted(len(encoder.features), 'feature')}, from {_describe_columns(columns)}.")
    return encoder


def fit_columns(
    table: Table,
    settings: FeatureSettings,
    without: Collection[str],
    chunks: Iterable[Chunk] | None,
    *,
    complete: bool,
) -> tuple[list[Column], int]:
    """Infers each column's encoding. Also returns the number of rows."""
    prefix = settings.prefix
    ignored = {table.find(name, f"{prefix}ignore") for name in settings.ignore}
    categorical = {table.find(name, f"{prefix}categorical") for name in settings.categorical}
    for key in ("lists", "text"):
        for name in getattr(settings, key) or ():
            table.find(name, prefix + key)
    profiles = [
        Profile(name, settings, categorical=name in categorical)
        for name in sorted(set(table.names) - ignored - set(without))
    ]
    rows = 0
    for chunk in table.chunks() if chunks is None else chunks:
        rows += len(chunk)
        for profile in profiles:
            profile.add(chunk)
    if not rows:
        raise UsageError(f"{table.path} has no rows below its header.")
    return [column for one in profiles if (column := one.column(complete=complete))], rows


def checked_encoder(table: Table, columns: Sequence[Column], prefix: str) -> Encoder:
    """Makes the encoder, and refuses one with too many features."""
    encoder = Encoder(columns)
    if len(encoder.features) > MOST_FEATURES:
        widest = max(columns, key=lambda column: len(column.categories))
        raise UsageError(
            f"{table.path} gives {len(encoder.features):,} features, and the limit is "
            f"{MOST_FEATURES:,}. Column {widest.name} alone has {len(widest.categories):,} "
            f"categories. Group its values, or set {prefix}ignore=[{typed_name(widest.name)}]."
        )
    return encoder


def _describe_columns(columns: Sequence[Column]) -> str:
    parts = []
    adjectives = {"number": "numeric", "boolean": "boolean", "category": "categorical"}
    adjectives |= {"list": "list", "text": "text"}
    for kind, adjective in adjectives.items():
        names = [
            f"{column.name}: {len(column.categories):,}" if column.categories else column.name
            for column in columns
            if column.kind == kind
        ]
        if names:
            parts.append(f"{counted(len(names), f'{adjective} column')} ({listed(names, 12)})")
    return "; ".join(parts)
