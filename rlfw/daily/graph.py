"""A model as a TensorFlow graph, from raw columns and candidate arms to probabilities."""

import keyword
import re
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from rlfw.logs.schema import Schema
from rlfw.tables import words
from rlfw.tables.encoder import Column, Encoder

_SEPARATOR = "|"


class _Vocabulary:
    def __init__(self, numbers: Mapping[str, int], otherwise: int) -> None:
        entries = {**numbers, "": -1}
        keys, values = tf.constant(list(entries)), tf.constant(list(entries.values()), tf.int64)
        self.table = tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(keys, values), otherwise
        )

    def __call__(self, text: tf.Tensor) -> tf.Tensor:
        """Looks up each text's number, which is -1 for an empty string."""
        text = tf.strings.regex_replace(tf.strings.strip(text), r"^(-?\d+)\.0+$", r"\1")
        return self.table.lookup(text)


class _Columns:
    """Encodes raw columns in TensorFlow, as `Encoder.encode` does in NumPy."""

    def __init__(self, encoder: Encoder, prefix: str, taken: set[str]) -> None:
        self.inputs = {_free_name(prefix + one.name, taken): one for one in encoder.columns}
        self.vocabularies = {
            name: _Vocabulary(encoder.codes[column.name], column.bucket)
            for name, column in self.inputs.items()
            if column.has_categories
        }

    def specs(self) -> dict[str, tf.TensorSpec]:
        numeric = ("number", "boolean")
        return {
            name: tf.TensorSpec([None], tf.float64 if one.kind in numeric else tf.string, name)
            for name, one in self.inputs.items()
        }

    def __call__(self, given: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return tf.concat([self._features(name, given[name]) for name in self.inputs], axis=1)

    def _features(self, name: str, values: tf.Tensor) -> tf.Tensor:
        column: Column = self.inputs[name]
        if column.kind == "text":
            return _word_features(values, column.buckets)
        if column.kind == "list":
            items = tf.strings.split(tf.strings.lower(values, "utf-8"), _SEPARATOR)
            codes = self.vocabularies[name](items.flat_values)
            return _multi_hot(items, codes, len(column.features))
        if name in self.vocabularies:
            codes = self.vocabularies[name](values)
            missing = tf.constant(column.bucket - 1 if column.missing else -1, tf.int64)
            return tf.one_hot(tf.where(codes < 0, missing, codes), len(column.features))
        gaps = tf.math.is_nan(values)
        if column.kind == "number":
            values = tf.clip_by_value(
                (values - column.mean) / column.deviation, -column.limit, column.limit
            )
        known = tf.where(gaps, 0.0, tf.cast(values, tf.float32))
        return tf.stack([known, tf.cast(gaps, tf.float32)][: len(column.features)], axis=1)


def _multi_hot(rows: tf.RaggedTensor, codes: tf.Tensor, width: int) -> tf.Tensor:
    ones = tf.one_hot(codes, width)
    return tf.minimum(tf.math.unsorted_segment_sum(ones, rows.value_rowids(), rows.nrows()), 1)


def _word_features(text: tf.Tensor, width: int) -> tf.Tensor:
    text = tf.strings.lower(text, "utf-8")
    for pattern, replacement in words.SPLITS:
        text = tf.strings.regex_replace(text, pattern, replacement)
    split = tf.strings.split(text)
    starts = tf.io.decode_raw(split.flat_values, tf.uint8, fixed_length=len(words.FACTORS))
    hashes = tf.reduce_sum(tf.cast(starts, tf.int64) * words.FACTORS, axis=1) % words.PRIME
    features = tf.maximum(
        *(_multi_hot(split, one % width, width) for one in (hashes, hashes // width))
    )
    entries = tf.maximum(tf.reduce_sum(features, axis=1, keepdims=True), words.FULL_ENTRIES)
    return features * tf.sqrt(words.FULL_ENTRIES / entries)


def _free_name(wanted: str, taken: set[str]) -> str:
    """Returns an unused name that is a valid Python argument, as a signature's input must be."""
    name = re.sub(r"^(?=[^a-z])", "x", re.sub(r"[^a-z0-9]", "_", wanted.lower()))
    while name in taken or keyword.iskeyword(name):
        name += "_"
    taken.add(name)
    return name


class Graph:
    def __init__(
        self, schema: Schema, serve: Callable[..., Mapping[str, Any]], version: int, sign: int
    ) -> None:
        """`sign` turns the agent's scores into the log's own terms."""
        self._sign, self._reserved = sign, schema.arm_index.reserved
        taken = {"arms", "available", "self"}
        self._serve, self._version, self._known_arms = serve, version, len(schema.arm_index.ids)
        self.contexts = _Columns(schema.encoder, "", taken)
        self.arms = _Columns(schema.arm_index.encoder, "arm_", taken)
        self._ids = _Vocabulary(schema.arm_index.ids, -1)
        self.module = tf.Module()
        others = [*self.contexts.vocabularies.values(), *self.arms.vocabularies.values()]
        self.module.tables = [vocabulary.table for vocabulary in (self._ids, *others)]

        labels = {"arms": tf.TensorSpec([None], tf.string, "arms")}
        self.specs = self.contexts.specs() | labels | self.arms.specs()
        available = tf.TensorSpec([None, None], tf.bool, "available")
        trace = tf.function(self._answer, autograph=False).get_concrete_function
        self.signatures = {
            "serving_default": trace(**self.specs),
            "with_available": trace(**self.specs, available=available),
        }

    def _answer(self, **given: tf.Tensor) -> dict[str, tf.Tensor]:
        ids, available = self._ids(given["arms"]), given.get("available")
        new = tf.cast(ids < 0, tf.int64)
        ids = tf.where(ids < 0, self._known_arms + tf.cumsum(new, exclusive=True), ids)
        if self.contexts.inputs:
            contexts = self.contexts(given)
        else:
            contexts = tf.zeros((1 if available is None else tf.shape(available)[0], 1))
        if available is None:
            available = tf.ones((tf.shape(contexts)[0], tf.size(ids)), bool)
        each_has_one = tf.reduce_all(tf.reduce_any(available, axis=1))
        with tf.control_dependencies([tf.Assert(each_has_one, ["A row has no available arm."])]):
            padding = [(0, 0), (0, self._reserved)]
            features = tf.pad(self.arms(given), padding) if self.arms.inputs else None
            answer = self._serve(tf.identity(contexts), ids, available, features)
        version = tf.fill(tf.shape(contexts)[:1], tf.constant(self._version, tf.int64))
        drawn = tf.argmax(tf.equal(answer["action"][:, None], ids), axis=1)
        return {
            "action": tf.gather(given["arms"], drawn),
            "propensity": answer["propensity"],
            "probabilities": answer["probabilities"],
            "scores": self._sign * answer["scores"],
            "model_version": version,
        }
