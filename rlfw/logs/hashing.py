"""64-bit fingerprints of rows. Models store them, so they must never change."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from rlfw.core.types import Array

of_text = xxhash.xxh3_64_intdigest


def of_column(column: pa.Array) -> Array:
    """Hashes each cell of a column of text, whole numbers or floats, or of lists in any order."""
    if pa.types.is_list(column.type):
        sums = np.zeros(len(column), np.uint64)
        rows = pc.list_parent_indices(column).to_numpy()
        np.add.at(sums, rows, combined([of_column(column.flatten())]))
        return sums
    if pa.types.is_dictionary(column.type) or pa.types.is_string(column.type):
        coded = column.dictionary_encode()
        texts = coded.dictionary.cast(pa.binary()).to_pylist()
        hashes = np.fromiter(map(of_text, texts), np.uint64, len(texts))
        of_rows: Array = hashes[coded.indices.to_numpy()]
        return of_rows
    values: Array = column.to_numpy()
    if values.dtype.kind == "f":  # NaN and 0 each have several bit patterns.
        values = (np.nan_to_num(values, nan=np.inf).astype(np.float32) + 0).view(np.uint32)
    return values.astype(np.uint64)


def combined(parts: Iterable[Array]) -> Array:
    """Folds each part in with the finaliser of SplitMix64 (Steele, Lea and Flood 2014)."""
    mixed: Array = np.zeros(1, np.uint64)
    for part in parts:
        mixed = mixed + part.view(np.uint64)
        mixed += 0x9E3779B97F4A7C15
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            mixed ^= mixed >> shift
            mixed *= factor
    return mixed


def occurrences(hashes: Array) -> Array:
    """Counts, for each hash, how many equal ones come before it."""
    order = np.argsort(hashes, kind="stable")
    ranks = np.arange(len(hashes))
    starts = np.where(np.diff(hashes[order], prepend=hashes[:1]) != 0, ranks, 0)
    ranks -= np.maximum.accumulate(starts, out=starts)
    starts[order] = ranks
    return starts
