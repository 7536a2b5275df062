"""A user's table in any format, read in chunks of bounded size."""

import logging
import re
import unicodedata
import urllib.parse
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.errors import UsageError, counted, listed, suggestion
from rlfw.core.types import Array
from rlfw.tables.columnar import InMemory, Parquet
from rlfw.tables.delimited import Delimited
from rlfw.tables.files import File
from rlfw.tables.json_lines import JsonLines
from rlfw.tables.settings import LONGEST_CELL, MOST_COLUMNS, ReadSettings
from rlfw.tables.source import (
    AmbiguousNumberError,
    Source,
    column_text,
    is_missing,
    is_number,
    normalised,
)

BOOLEANS = {"false": 0.0, "no": 0.0, "true": 1.0, "yes": 1.0}
LARGEST = 1e100
"""Its square is still finite."""
_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")

_log = logging.getLogger(__name__)


class Table:
    """Opening it reads the header. A column is known by its name, in any case and spacing."""

    def __init__(
        self,
        path: str | Path,
        settings: ReadSettings | None = None,
        *,
        names: Sequence[str] = (),
        member: str | None = None,
    ) -> None:
        """`names` serve if the file has no header. `member` starts its name within a zip."""
        self.path, self.settings = Path(path), settings or ReadSettings()
        self.encoding: str | None = None
        self._adopt(self._open(File(self.path, self.settings, member), names))

    @classmethod
    def of(cls, data: object, title: str) -> "Table":
        """Of a data frame, columns by name, or rows. `title` stands for the path in messages."""
        table = cls.__new__(cls)
        table.path, table.settings, table.encoding = Path(title), ReadSettings(), None
        table._adopt(InMemory(data, title))
        return table

    def _adopt(self, source: Source) -> None:
        self.source = source
        if len(self.source.header) > MOST_COLUMNS:
            raise UsageError(
                f"{self.path} has {len(self.source.header):,} columns, and the limit is "
                f"{MOST_COLUMNS:,}. Save it with fewer."
            )
        self._places = self._named_places()
        self._constants: dict[str, str] = {}
        self.names = list(self._places)
        """In lower case and in the file's order, without unnamed columns such as an index."""

    def _open(self, file: File, names: Sequence[str]) -> Source:
        if file.start.startswith(b"PAR1"):
            return Parquet(file)
        self.encoding = file.encoding
        is_json = re.match(r'\s*(\[\s*)?\{\s*["}]', file.start.decode(file.encoding, "ignore"))
        if is_json or {".jsonl", ".ndjson"} & {suffix.lower() for suffix in self.path.suffixes}:
            return JsonLines(file)
        return Delimited(file, names)

    def _named_places(self) -> dict[str, int]:
        """Each named column's place in the header, by its name in lower case."""
        names = enumerate(map(tidy, self.source.header))
        named = {place: name for place, name in names if not _UNNAMED.fullmatch(name)}
        if not named:
            raise UsageError(f"{self.path} is empty, or has no named column.")
        for name, count in Counter(named.values()).items():
            if count > 1:
                problem = f"has {count} columns named {name}. Rename them."
                raise UsageError(f"{self.path} {problem}{self._hint()}")
        folded = Counter(name.casefold() for name in named.values())
        # Columns x and X keep their case.
        return {
            name.casefold() if folded[name.casefold()] == 1 else name: place
            for place, name in named.items()
        }

    def _hint(self) -> str:
        if not self.source.header_line:
            return ""
        prefix = self.settings.prefix
        return (
            f"\nThe names were taken from line {self.source.header_line}. If that is wrong, set "
            f"{prefix}header=LINE, {prefix}header=0 for none, or {prefix}separator."
        )

    def take_from_folders(self, name: str) -> None:
        """Where the file lacks the column, a folder `name=value` above it gives it, as in Hive."""
        for folder in self.path.absolute().parents:
            key, _, value = folder.name.partition("=")
            if value and key.casefold() == name.casefold() and not self.has(name):
                self._constants[key.casefold()] = urllib.parse.unquote(value)
                self.names.append(key.casefold())

    def has(self, name: str) -> bool:
        return any(map(self._knows, (tidy(name), tidy(name).casefold())))

    def _knows(self, spelling: str) -> bool:
        return spelling in self._places or spelling in self._constants

    def find(self, name: str, key: str = "") -> str:
        """The entry of `names` that `name` means. `key` is the setting that gave it."""
        for spelling in (tidy(name), tidy(name).casefold()):
            if self._knows(spelling):
                return spelling
        advice = suggestion(name, self.names, otherwise=f"It has {listed(self.names, 30)}.")
        raise UsageError(
            f"{f'{key}: ' if key else ''}{self.path} has no column {name}. {advice}{self._hint()}"
        )

    def written_name(self, name: str) -> str:
        return name if name in self._constants else self.source.header[self._places[name]]

    def chunks(self) -> Iterator["Chunk"]:
        """Every row in order, on each call. No chunk is empty."""
        for block in self.source.blocks():
            if len(block.lines):
                cells = {name: block.columns[place] for name, place in self._places.items()}
                for name, value in self._constants.items():
                    cells[name] = pa.repeat(value, len(block.lines))
                yield Chunk(self, block.lines, cells, block.unterminated).within_limits()

    def log_reading(self, rows: int) -> None:
        """Says how the file was understood."""
        unnamed = len(self.source.header) - len(self._places)
        rest = f" Left out: {counted(unnamed, 'unnamed column')}." if unnamed else ""
        _log.info(f"Read {counted(rows, 'row')} of {self.path}, as {self.source.format}.{rest}")


def tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split())


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a table. Its methods take an entry of `Table.names`."""

    table: Table
    lines: Array
    """`[rows]`: the line of the file on which each starts; in Parquet, the row's number."""
    columns: Mapping[str, pa.Array]
    """As in `Block`."""
    unterminated: bool = False

    def __len__(self) -> int:
        return len(self.lines)

    def cells(self, name: str) -> pa.Array:
        """Text as it was written, without the spaces around it. A missing cell is empty."""
        values = self.columns[name]
        return column_text(values) if is_number(values) else values

    def take(self, rows: Array) -> "Chunk":
        """The rows with these indices."""
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return Chunk(self.table, self.lines[rows], columns)

    def within_limits(self) -> "Chunk":
        for name, column in self.columns.items():
            if not is_number(column) and column.nbytes > LONGEST_CELL:
                sizes = pc.binary_length(column).to_numpy()
                if sizes.max() > LONGEST_CELL:
                    problem = f"has over {LONGEST_CELL:,} bytes, which is the limit for a cell."
                    raise self.fault(int(sizes.argmax()), name, f"{problem} Shorten it.")
        return self

    def fault(self, row: int, name: str, problem: str) -> UsageError:
        """An error that names the file, the line, the column and the cell, and then `problem`."""
        cell = self.cells(name)[int(row)].as_py()
        shown = f'"{cell[:60]}"' if cell else "the empty cell"
        place = f"{self.table.source.unit} {self.lines[row]:,}"
        column = tidy(self.table.written_name(name))
        return UsageError(f"{self.table.path}, {place}, column {column}: {shown} {problem}")

    def categories(self, name: str) -> tuple[list[str], Array]:
        """The distinct values, once `normalised`, and each row's index among them."""
        coded = self.cells(name).dictionary_encode()
        merged = normalised(coded.dictionary).dictionary_encode()
        return merged.dictionary.to_pylist(), merged.indices.take(coded.indices).to_numpy()

    def spellings(self, name: str) -> dict[str, str]:
        """For each value of `categories`, how it was first written."""
        written = self.cells(name).unique()[::-1]
        return dict(zip(normalised(written).to_pylist(), written.to_pylist(), strict=True))

    def try_numbers(self, name: str) -> tuple[Array, Array]:
        """Float64 values, NaN where there is none, and which cells are neither number nor gap."""
        try:
            values, unread = self.table.source.notation.read(self.columns[name])
        except AmbiguousNumberError as error:
            key = f"{self.table.settings.prefix}decimal"
            raise self.fault(
                error.row,
                name,
                f"may have a decimal mark or a thousands mark. Set {key}=point or {key}=comma.",
            ) from None
        if (huge := np.abs(values) > LARGEST).any():
            return np.where(huge, np.nan, values), unread | huge
        return values, unread

    def numbers(self, name: str) -> Array:
        """Float64, NaN where one is missing. Any other cell is refused."""
        values, unread = self.try_numbers(name)
        if unread.any():
            raise self.fault(int(unread.argmax()), name, "is not a finite number. Correct it.")
        return values

    def booleans(self, name: str) -> Array:
        """0, 1, or NaN where one is missing. Any other cell is refused."""
        values, codes = self.categories(name)
        known = BOOLEANS | {"0": 0.0, "1": 1.0}
        truth: Array = np.array([known.get(value.lower(), np.nan) for value in values])[codes]
        unread = np.isnan(truth) & ~is_missing(self.cells(name)).to_numpy(zero_copy_only=False)
        if unread.any():
            raise self.fault(int(unread.argmax()), name, "is neither true nor false. Correct it.")
        return truth
