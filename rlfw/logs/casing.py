"""Takes labels that differ only in case for one arm."""

import logging
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.types import Array
from rlfw.logs.batches import replaced

_log = logging.getLogger(__name__)


def _folded(label: str) -> str:
    """Returns a label in lower case, unless it is a code such as `A`, `aB3` or `Ab3`."""
    plain = label in (label.upper(), label.title()) or not any(map(str.isdigit, label))
    return label.lower() if plain and sum(map(str.isalpha, label)) > 1 else label


def picked_arms(picks: pa.Array, labels: Sequence[str]) -> Array:
    """Returns `[rows, labels]`: the label that each row names, exactly or else in another case."""
    arms = pa.array(labels, pa.string())
    in_any_case = pc.index_in(pc.utf8_lower(picks), pc.utf8_lower(arms))
    place = pc.coalesce(pc.index_in(picks, arms), in_any_case).fill_null(-1).to_numpy()
    marked: Array = place[:, None] == np.arange(len(labels))
    return marked


class ActionCasing:
    """Maps labels that differ only in case to one arm, such as POLITICS to politics.

    A label that the model knows stays an arm of its own. Among new ones, the commonest wins.
    """

    def __init__(self, known: Iterable[str], *, quiet: bool = False) -> None:
        self._quiet = quiet
        self._arms = {label: label for label in known}
        self._by_fold = {_folded(label): label for label in sorted(self._arms)}

    @property
    def labels(self) -> list[str]:
        return list(self._arms)

    def arm_of(self, label: str) -> str:
        if label not in self._arms:
            self._arms[label] = arm = self._by_fold.setdefault(_folded(label), label)
            if arm != label and not self._quiet:
                _log.warning(f'The action "{label}" is taken for "{arm}".')
        return self._arms[label]

    def merged(self, records: pa.RecordBatch) -> pa.RecordBatch:
        """Returns the rows with one spelling for each arm in `action` and `available`."""
        action, lists = records["action"], records["available"]
        records = replaced(records, action=self._of(action))
        if len(listed := lists.flatten()):
            labels = self._of(listed.dictionary_encode()).cast(pa.string())
            lists = pa.ListArray.from_arrays(lists.offsets, labels, mask=lists.is_null())
            records = replaced(records, available=lists)
        return records

    def _of(self, cells: pa.DictionaryArray) -> pa.DictionaryArray:
        labels = cells.dictionary.to_pylist()
        for place in np.argsort(-np.bincount(cells.indices.to_numpy()), kind="stable"):
            self.arm_of(labels[place])
        arms = pa.array(map(self.arm_of, labels), pa.string()).dictionary_encode()
        return pa.DictionaryArray.from_arrays(arms.indices.take(cells.indices), arms.dictionary)
