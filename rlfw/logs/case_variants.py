"""Takes POLITICS for the arm politics, where a log has it in another case."""

import logging
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from rlfw.logs.spool import replaced

_log = logging.getLogger(__name__)


def folded(label: str) -> str:
    """Codes such as `a` and `A`, or `aB3` and `Ab3`, keep their case."""
    plain = label in (label.upper(), label.title()) or not any(map(str.isdigit, label))
    return label.lower() if plain and sum(map(str.isalpha, label)) > 1 else label


class CaseVariants:
    """A label that the model knows stays an arm of its own. Of new ones, the commonest counts."""

    def __init__(self, known: Iterable[str], *, quiet: bool = False) -> None:
        self._quiet = quiet
        self._meanings = {label: label for label in known}
        self._by_fold = {folded(label): label for label in sorted(self._meanings)}

    @property
    def labels(self) -> list[str]:
        return list(self._meanings)

    def meaning(self, label: str) -> str:
        if label not in self._meanings:
            self._meanings[label] = arm = self._by_fold.setdefault(folded(label), label)
            if arm != label and not self._quiet:
                _log.warning(f'The action "{label}" is taken for "{arm}".')
        return self._meanings[label]

    def merged(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """With one spelling for each arm in `action` and `available`."""
        action, lists = batch["action"], batch["available"]
        batch = replaced(batch, action=self._of(action))
        if len(listed := lists.flatten()):
            labels = self._of(listed.dictionary_encode()).cast(pa.string())
            lists = pa.ListArray.from_arrays(lists.offsets, labels, mask=lists.is_null())
            batch = replaced(batch, available=lists)
        return batch

    def _of(self, cells: pa.DictionaryArray) -> pa.DictionaryArray:
        labels = cells.dictionary.to_pylist()
        for place in np.argsort(-np.bincount(cells.indices.to_numpy()), kind="stable"):
            self.meaning(labels[place])
        meant = pa.array(map(self.meaning, labels), pa.string()).dictionary_encode()
        return pa.DictionaryArray.from_arrays(meant.indices.take(cells.indices), meant.dictionary)
