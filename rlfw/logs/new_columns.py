"""Reads the columns of a log that a model has not met, and that may become features."""

import logging
import re

import numpy as np
import pyarrow as pa

from rlfw.core.errors import UsageError
from rlfw.logs import screening
from rlfw.logs.features import warn_left_out
from rlfw.logs.roles import find_unit, reserved
from rlfw.logs.schema import Schema
from rlfw.logs.settings import ColumnSettings
from rlfw.tables.encoder import Column
from rlfw.tables.profile import Profile
from rlfw.tables.table import Chunk

TIME = re.compile(r"\b\d\d?:\d\d|^\d{1,4}([-/.])\w{1,9}\1\d{1,4}$")

_log = logging.getLogger(__name__)


class NewColumns:
    """No cell of one fails a call, since nothing depends on the column yet."""

    def __init__(self, schema: Schema, settings: ColumnSettings) -> None:
        self._schema, self._settings = schema, settings
        self._kinds: dict[str, Column] = {}

    def read(self, chunk: Chunk) -> dict[str, pa.Array]:
        if self._settings.features is not None:
            return {}
        table, schema = chunk.table, self._schema
        met = [column.name for column in (*schema.encoder.columns, *schema.identity.columns)]
        met += [*schema.left_out, *self._settings.ignore, *reserved(table, self._settings)]
        known = {table.find(name) for name in met if table.has(name)}
        cells = {}
        for name in (name for name in table.names if name not in known):
            try:
                if column := self._kinds.get(name) or self._kind(chunk, name):
                    cells[name] = self._kinds.setdefault(name, column).read(chunk)
            except UsageError as error:
                _log.warning(f"The new column {name} is not used in these rows. {error}")
        return cells

    def _kind(self, chunk: Chunk, name: str) -> Column | None:
        cells = chunk.cells(name)
        if not (filled := np.flatnonzero(cells.to_numpy(zero_copy_only=False))).size:
            return None
        reason = screening.reason_at_sight(chunk, name)
        if screening.is_named_as_outcome(name):
            reason = screening.OUTCOME
        elif TIME.search(cells[int(filled[0])].as_py()):
            reason = "a time"
        elif name == find_unit(chunk.table, self._settings):
            reason = "the unit"
        if reason:
            warn_left_out(name, reason)
        else:
            profile = Profile(name, "columns.", categorical=screening.has_codes(chunk, name))
            profile.add(chunk)
            if column := profile.column(complete=False):
                return column
        self._schema.left_out[name] = reason or screening.ID
        return None
