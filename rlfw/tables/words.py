"""Turns text into hashed words (Weinberger et al. 2009), in a way that TensorFlow can repeat."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.types import Array

SPLITS = ((r"[^\p{L}\p{M}\p{N}]+", " "), (r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])", r" \1 "))
"""Replacements after which spaces separate the words. Some scripts have a word for each sign."""
PRIME = 2**31 - 1
FACTORS = np.array([pow(48_271, place, PRIME) for place in range(2, 34)])
"""A word's hash is the sum of its first bytes times these. Models rely on it never changing."""
FULL_ENTRIES = 16
"""A text that sets more features than this is scaled down to the same length."""


def split_words(cells: pa.Array) -> pa.Array:
    """Returns each cell's words in lower case, as `list<string>`."""
    cells = pc.utf8_lower(cells)
    for pattern, replacement in SPLITS:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    lists = pc.ascii_split_whitespace(cells)
    filled = pc.binary_length(lists.flatten()).to_numpy() > 0
    offsets = np.append(0, np.cumsum(filled))[lists.offsets.to_numpy()]
    return pa.ListArray.from_arrays(offsets, lists.flatten().filter(filled))


def hashed_words(cells: pa.Array) -> pa.Array:
    """Returns the hashes of each cell's words, as `list<uint32>`."""
    lists = split_words(cells)
    coded = lists.flatten().dictionary_encode()
    starts = np.array(coded.dictionary.cast(pa.binary()).to_pylist(), f"S{len(FACTORS)}")
    hashes = starts.view(np.uint8).reshape(-1, len(FACTORS)) @ FACTORS % PRIME
    return pa.ListArray.from_arrays(lists.offsets, hashes.astype("u4")[coded.indices.to_numpy()])


def word_features(hashes: pa.Array, width: int) -> Array:
    """Returns `[rows, width]`. A word sets two features, so that two words rarely share both."""
    features = np.zeros((len(hashes), width), np.float32)
    rows, flat = pc.list_parent_indices(hashes).to_numpy(), hashes.flatten().to_numpy()
    features[rows, flat % width] = features[rows, flat // width % width] = 1
    features *= np.sqrt(FULL_ENTRIES / features.sum(axis=1, keepdims=True).clip(FULL_ENTRIES))
    return features
