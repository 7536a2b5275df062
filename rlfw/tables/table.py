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

from rlfw.core.errors import UsageError, counted, escaped, listed, suggestion
from rlfw.core.types import Array
from rlfw.tables.columnar import MemorySource, ParquetSource
from rlfw.tables.delimited import DelimitedSource
from rlfw.tables.files import File
from rlfw.tables.json_lines import JsonLinesSource
from rlfw.tables.settings import MAX_CELL_BYTES, MAX_COLUMNS, ReadSettings
from rlfw.tables.source import NumberNotation, Source, is_missing, is_number, normalised, to_text

BOOLEANS = {"false": 0.0, "no": 0.0, "true": 1.0, "yes": 1.0}
TRUTHS = BOOLEANS | {"0": 0.0, "1": 1.0}
"""The cells of a column that is known to be boolean."""
LARGEST = 1e100
"""The largest magnitude that is read as a number. Its square is still finite."""
_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")

_log = logging.getLogger(__name__)


class Table:
    """A table whose header has been read. A column is found by name, in any case and spacing."""

    lenient = False
    """Whether a feature's cell of the wrong kind counts as missing, and is not refused.

    Rows that came from requests cannot be corrected, and one of them must not stop training.
    """

    def __init__(
        self,
        path: str | Path,
        settings: ReadSettings | None = None,
        *,
        names: Sequence[str] = (),
        member: str | None = None,
    ) -> None:
        """Opens a file. `names` serve if it has no header. `member` starts its name in a zip."""
        self.path, self.settings = Path(path), settings or ReadSettings()
        source, self.encoding = _open(File(self.path, self.settings, member), names)
        self._set_source(source)

    @classmethod
    def of(cls, data: object, title: str, *, lenient: bool = False) -> "Table":
        """Wraps a data frame, a dict of columns or a list of rows. Messages call it `title`."""
        table = cls.__new__(cls)
        table.path, table.settings, table.encoding = Path(title), ReadSettings(), None
        table._set_source(MemorySource(data, title))
        if lenient:
            table.lenient, table.source.notation = True, NumberNotation(".")
        return table

    def _set_source(self, source: Source) -> None:
        self.source = source
        if len(source.header) > MAX_COLUMNS:
            raise UsageError(
                f"{self.path} has {len(source.header):,} columns, and the limit is "
                f"{MAX_COLUMNS:,}. Save it with fewer."
            )
        self._indices = self._index_columns()
        self._partitions: dict[str, str] = {}
        """The columns that the names of folders give, each with its one value."""
        self.names = list(self._indices)
        """The columns in lower case and in the file's order, but for unnamed ones."""

    def _index_columns(self) -> dict[str, int]:
        """Maps each named column, in lower case, to its index in the header."""
        names = enumerate(map(tidy_name, self.source.header))
        named = {index: name for index, name in names if not _UNNAMED.fullmatch(name)}
        if not named:
            raise UsageError(f"{self.path} is empty, or has no named column.")
        for name, count in Counter(named.values()).items():
            if count > 1:
                problem = f"has {count} columns named {name}. Rename them."
                raise UsageError(f"{self.path} {problem}{self._header_hint()}")
        folded = Counter(name.casefold() for name in named.values())
        # Columns x and X keep their case.
        return {
            name.casefold() if folded[name.casefold()] == 1 else name: index
            for index, name in named.items()
        }

    def _header_hint(self) -> str:
        if not self.source.header_line:
            return ""
        prefix = self.settings.prefix
        return (
            f"\nThe names were taken from line {self.source.header_line}. If that is wrong, set "
            f"{prefix}header=LINE, {prefix}header=0 for none, or {prefix}separator."
        )

    def take_from_folders(self, name: str) -> None:
        """Adds a column that the file lacks from a folder `name=value` above it, as Hive does."""
        for folder in self.path.absolute().parents:
            key, _, value = folder.name.partition("=")
            if value and key.casefold() == name.casefold() and not self.has(name):
                self._partitions[key.casefold()] = urllib.parse.unquote(value)
                self.names.append(key.casefold())

    def has(self, name: str) -> bool:
        return self._lookup(name) is not None

    def find(self, name: str, key: str = "") -> str:
        """Returns the entry of `names` that `name` means. `key` is the setting that gave it."""
        if (found := self._lookup(name)) is not None:
            return found
        advice = suggestion(name, self.names, otherwise=f"It has {listed(self.names, 30)}.")
        message = f"{self.path} has no column {name}. {advice}{self._header_hint()}"
        raise UsageError(f"{key}: {message}" if key else message)

    def _lookup(self, name: str) -> str | None:
        name = tidy_name(name)
        for spelling in (name, name.casefold()):
            if spelling in self._indices or spelling in self._partitions:
                return spelling
        return None

    def written_name(self, name: str) -> str:
        return name if name in self._partitions else self.source.header[self._indices[name]]

    def chunks(self) -> Iterator["Chunk"]:
        """Yields all rows in order, from the first one on each call. No chunk is empty."""
        for lines, columns, unterminated in self.source.blocks():
            if len(lines):
                cells = {name: columns[index] for name, index in self._indices.items()}
                for name, value in self._partitions.items():
                    cells[name] = pa.repeat(value, len(lines))
                chunk = Chunk(self, lines, cells, unterminated)
                _check_cell_sizes(chunk)
                yield chunk

    def log_reading(self, rows: int) -> None:
        """Logs how the file was understood."""
        unnamed = len(self.source.header) - len(self._indices)
        rest = f" Left out: {counted(unnamed, 'unnamed column')}." if unnamed else ""
        _log.info(f"Read {counted(rows, 'row')} of {self.path}, as {self.source.format}.{rest}")


def _open(file: File, names: Sequence[str]) -> tuple[Source, str | None]:
    """Picks the reader for the file's format. Also returns the encoding, if the file is text."""
    if file.first_bytes.startswith(b"PAR1"):
        return ParquetSource(file), None
    is_json = re.match(r'\s*(\[\s*)?\{\s*["}]', file.first_bytes.decode(file.encoding, "ignore"))
    if is_json or {".jsonl", ".ndjson"} & {suffix.lower() for suffix in file.path.suffixes}:
        return JsonLinesSource(file), file.encoding
    return DelimitedSource(file, names), file.encoding


def tidy_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split())


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a table. Its methods take an entry of `Table.names`."""

    table: Table
    lines: Array
    """`[rows]`: the line of the file on which each starts; in Parquet, the row's number."""
    columns: Mapping[str, pa.Array]
    """Strings without nulls, or numbers that pass `is_number`. A log of events has lists too."""
    unterminated: bool = False
    """Whether the file ends in the chunk's last cell, without a line end."""

    def __len__(self) -> int:
        return len(self.lines)

    def cells(self, name: str) -> pa.Array:
        """The column's text as written, without the spaces around it. A missing cell is empty."""
        values = self.columns[name]
        return to_text(values) if is_number(values) else values

    def take(self, rows: Array) -> "Chunk":
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return Chunk(self.table, self.lines[rows], columns)

    def fault(self, row: int, name: str, problem: str) -> UsageError:
        """An error that names the file, the line, the column and the cell, and then `problem`."""
        cell = self.cells(name)[int(row)].as_py()
        shown = f'"{escaped(cell[:60])}"' if cell else "the empty cell"
        place = f"{self.table.source.unit} {self.lines[row]:,}"
        column = tidy_name(self.table.written_name(name))
        return UsageError(f"{self.table.path}, {place}, column {column}: {shown} {problem}")

    def categories(self, name: str) -> tuple[list[str], Array]:
        """The distinct values, once `normalised`, and each row's index among them."""
        coded = self.cells(name).dictionary_encode()
        merged = normalised(coded.dictionary).dictionary_encode()
        return merged.dictionary.to_pylist(), merged.indices.take(coded.indices).to_numpy()

    def spellings(self, name: str) -> dict[str, str]:
        """Maps each value of `categories` to how it was first written."""
        written = self.cells(name).unique()[::-1]
        return dict(zip(normalised(written).to_pylist(), written.to_pylist(), strict=True))

    def try_numbers(self, name: str) -> tuple[Array, Array]:
        """Returns float64 values, NaN where there is none, and a mask of the invalid cells."""

        def ambiguous(row: int) -> UsageError:
            key = f"{self.table.settings.prefix}decimal"
            problem = "may have a decimal mark or a thousands mark."
            return self.fault(row, name, f"{problem} Set {key}=point or {key}=comma.")

        values, invalid = self.table.source.notation.parse(self.columns[name], ambiguous)
        if (huge := np.abs(values) > LARGEST).any():
            return np.where(huge, np.nan, values), invalid | huge
        return values, invalid

    def numbers(self, name: str) -> Array:
        """Returns float64 values, NaN where one is missing. Any other cell is refused."""
        values, invalid = self.try_numbers(name)
        if invalid.any() and not self.table.lenient:
            raise self.fault(int(invalid.argmax()), name, "is not a finite number. Correct it.")
        return values

    def booleans(self, name: str) -> Array:
        """Returns 0 or 1, or NaN where a value is missing. Any other cell is refused."""
        values, codes = self.categories(name)
        truth: Array = np.array([TRUTHS.get(value.lower(), np.nan) for value in values])[codes]
        invalid = np.isnan(truth) & ~is_missing(self.cells(name)).to_numpy(zero_copy_only=False)
        if invalid.any() and not self.table.lenient:
            raise self.fault(int(invalid.argmax()), name, "is neither true nor false. Correct it.")
        return truth


def _check_cell_sizes(chunk: Chunk) -> None:
    for name, column in chunk.columns.items():
        if pa.types.is_string(column.type) and column.nbytes > MAX_CELL_BYTES:
            sizes = pc.binary_length(column).to_numpy()
            if sizes.max() > MAX_CELL_BYTES:
                problem = f"has over {MAX_CELL_BYTES:,} bytes, which is the limit for a cell."
                raise chunk.fault(int(sizes.argmax()), name, f"{problem} Shorten it.")
