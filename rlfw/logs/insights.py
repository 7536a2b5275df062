"""Explains a model on a sample of rows: which features its choices rest on, and who gets what."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.seeding import generator
from rlfw.core.types import Arms, Array, Observation
from rlfw.logs.batches import TrainingBatch, cells_of
from rlfw.logs.schema import Schema
from rlfw.logs.screening import FEWEST_ROWS, DaySample
from rlfw.tables.encoder import Column, Encoder, decoded

_MOST_ARMS, _MOST_PAIRS, _ROWS = 100, 10**6, (100, 2000)
_FEATURES, _SEGMENTED_FEATURES, _SEGMENTS = 10, 3, 6
_SMALLEST_SHARE, _FEWEST_UNITS = 0.05, 10
"""A smaller segment says little, and its name might point to a person."""


def explain(
    batch: TrainingBatch, schema: Schema, score: Callable[[Observation], Array | None], sign: int
) -> dict[str, Any]:
    """Returns JSON values, or nothing if the batch is small. `score` predicts the arms' rewards.

    A feature's importance is the predicted reward that is lost by choosing with its values
    shuffled (Breiman 2001).
    """
    labels = [label for label, _ in batch.counts["action"].most_common(_MOST_ARMS)]
    arms, rng = schema.arm_index.candidates(labels, batch.day), generator(0, "insights")
    columns = len(schema.encoder.columns) + len(schema.arm_index.encoder.columns)
    parts = _sample(batch, int(np.clip(_MOST_PAIRS / len(labels) / (columns + 1), *_ROWS)))
    available = np.concatenate([arms.available(one["available"]) for one in parts])
    available[~available.any(axis=1)] = True
    contexts = np.concatenate([*map(schema.contexts, parts)])

    def scores(contexts: Array, features: Array | None) -> Array | None:
        found = score(
            Observation(contexts, Arms(ids=arms.ids, available=available, features=features))
        )
        return None if found is None else np.where(available, found, -np.inf)

    if len(contexts) < FEWEST_ROWS or (predicted := scores(contexts, arms.features)) is None:
        return {}

    def importance(column: Column, of: str, shuffled: Array | None) -> dict[str, Any]:
        assert shuffled is not None
        lost = predicted.max(axis=1) - predicted[np.arange(len(shuffled)), shuffled.argmax(axis=1)]
        effect = {"lost": float(lost.mean()), "changed": float(np.mean(lost > 0))}
        return {"feature": column.name, "of": of, **effect}

    features = [
        importance(column, "reader", scores(shuffled, arms.features))
        for column, shuffled in _shuffled(schema.encoder, contexts, rng)
    ] + [
        importance(column, "arm", scores(contexts, shuffled))
        for column, shuffled in _shuffled(schema.arm_index.encoder, arms.features, rng)
    ]
    features = sorted((one for one in features if one["lost"]), key=lambda one: -one["lost"])

    # Where an arm is not on offer, it counts as the worst that is.
    worst = np.where(available, predicted, np.inf).min(axis=1, keepdims=True)
    gaps = predicted.max(axis=1, keepdims=True) - np.maximum(predicted, worst)

    def best_arm(rows: Array) -> dict[str, Any]:
        shares = np.bincount(predicted[rows].argmax(axis=1), minlength=len(labels)) / rows.sum()
        best = np.where(available[rows].any(axis=0), gaps[rows].sum(axis=0), np.inf).argmin()
        reward = sign * float(predicted[rows & available[:, best], best].mean())
        found = {"arm": arms.written[best], "favoured": float(shares[best]), "reward": reward}
        return {"share": float(rows.mean()), **found}

    units = np.concatenate([one["unit"].to_numpy() for one in parts])
    by_name = {column.name: column for column in schema.encoder.columns}
    of_readers = [one for one in features if one["of"] == "reader"]
    main = [by_name[o["feature"]] for o in of_readers if o["lost"] > of_readers[0]["lost"] / 10]
    segments = [
        {"feature": column.name, "value": value, **best_arm(rows)}
        for column in main[:_SEGMENTED_FEATURES]
        for value, rows in _segments(column, parts)
        if rows.mean() >= _SMALLEST_SHARE
        and max(len(np.unique(units[rows])), np.sum(units[rows] == 0)) >= _FEWEST_UNITS
    ]
    return {
        "day": batch.name,
        "everyone": best_arm(np.ones(len(contexts), bool)),
        "segments": segments,
        "features": features[:_FEATURES],
        "empty": _mostly_empty(schema.encoder, contexts),
    }


def _sample(batch: TrainingBatch, rows: int) -> list[pa.RecordBatch]:
    parts = DaySample.of(batch).record_batches
    share, rng = rows / sum(map(len, parts)), generator(0, "sample")
    return [records.filter(rng.random(len(records)) < share) for records in parts]


def _shuffled(
    encoder: Encoder, encoded: Array | None, rng: np.random.Generator
) -> Iterator[tuple[Column, Array]]:
    for column, start in zip(encoder.columns, encoder.starts, strict=True):
        assert encoded is not None
        shuffled, own = encoded.copy(), slice(start, start + len(column.features))
        shuffled[:, own] = rng.permutation(encoded[:, own])
        yield column, shuffled


def _mostly_empty(encoder: Encoder, contexts: Array) -> dict[str, float]:
    places = {name: place for place, name in enumerate(encoder.features)}
    needed = (one.name for one in encoder.columns if one.missing and not one.optional)
    shares = {name: float(contexts[:, places[f"{name} is missing"]].mean()) for name in needed}
    return {name: share for name, share in shares.items() if share > 0.5}


def _segments(column: Column, parts: list[pa.RecordBatch]) -> Iterator[tuple[str, Array]]:
    """Yields the name and the rows of each common category, or of each third of the numbers."""
    cells = pa.concat_arrays([decoded(cells_of(records, column)) for records in parts])
    if column.has_categories:
        is_list, every = column.kind == "list", np.arange(len(cells))
        rows = pc.list_parent_indices(cells).to_numpy() if is_list else every
        values = (cells.flatten() if is_list else cells).dictionary_encode()
        codes = values.indices.to_numpy()
        for code in np.argsort(-np.bincount(codes), kind="stable")[:_SEGMENTS]:
            if (value := values.dictionary[code].as_py()) in column.categories:
                yield value, np.isin(every, rows[codes == code])
    elif column.kind != "text":
        numbers = cells.to_numpy()
        if len(distinct := np.unique(numbers[~np.isnan(numbers)])) <= _SEGMENTS:
            for number in distinct.tolist():
                name = str(bool(number)).lower() if column.kind == "boolean" else f"{number:g}"
                yield name, numbers == number
        else:
            low, high = (float(f"{n:.3g}") for n in np.nanquantile(numbers, [1 / 3, 2 / 3]))
            yield f"up to {low:g}", numbers <= low
            yield f"{low:g} to {high:g}", (low < numbers) & (numbers <= high)
            yield f"over {high:g}", high < numbers
