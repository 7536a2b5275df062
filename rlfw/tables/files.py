"""Opens a file, which may be compressed, as bytes or as blocks of text."""

import codecs
import contextlib
import functools
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

import ncompress
import numpy as np

from rlfw.core.errors import UsageError
from rlfw.tables.settings import MAX_LINE_BYTES, ReadSettings

BLOCK_CHARACTERS = 2**23
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


@dataclass(frozen=True)
class File:
    path: Path
    settings: ReadSettings
    member: str | None = None
    """The start of the name of the file to take from a zip of several."""

    @contextlib.contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        """Opens the decompressed content. An error in reading it becomes a `UsageError`."""
        try:
            if self.path.exists() and not self.path.is_file():
                kind = "a folder" if self.path.is_dir() else "a pipe or a device"
                raise UsageError(f"{self.path} is {kind}. Name a file.")
            with contextlib.ExitStack() as stack:
                stream: IO[bytes] = stack.enter_context(self.path.open("rb"))
                if _starts_with(stream, b"PK\x03\x04"):
                    archive = stack.enter_context(zipfile.ZipFile(stream))
                    stream = stack.enter_context(self._open_member(archive))
                if _starts_with(stream, b"\x1f\x8b"):
                    stream = cast(IO[bytes], stack.enter_context(gzip.open(stream)))
                elif _starts_with(stream, b"\x1f\x9d"):
                    stream = _decompress_z(stream)
                yield stream
        except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
            cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
            raise UsageError(f"Cannot read {self.path}: {cause}.") from error

    @functools.cached_property
    def first_bytes(self) -> bytes:
        with self.binary() as stream:
            return stream.read(4096)

    @property
    def encoding(self) -> str:
        for mark, name in _BYTE_ORDER_MARKS.items():
            if self.first_bytes.startswith(mark):
                return name
        return self.settings.encoding or "utf-8"

    def blocks(self, characters: int | None = None) -> Iterator[tuple[int, bytes]]:
        """Yields whole lines in UTF-8, with the first one's number. Line ends become \\n."""
        line = 1
        with self.binary() as stream:
            text = io.TextIOWrapper(stream, self.encoding, errors="surrogateescape")
            try:
                while block := text.read(characters or BLOCK_CHARACTERS):
                    block += text.readline(MAX_LINE_BYTES + 1)
                    # Files that were concatenated each bring a byte-order mark.
                    data = block.replace("\n\ufeff", "\n").removeprefix("\ufeff").encode()
                    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
                    lengths = np.diff(ends, prepend=-1, append=len(data)) - 1
                    if (too_long := lengths > MAX_LINE_BYTES).any():
                        raise self.line_error(
                            line + int(too_long.argmax()),
                            f"has over {MAX_LINE_BYTES:,} bytes, which is the limit. "
                            "Save the table with one row on each line.",
                        )
                    yield line, data
                    line += len(ends)
            except UnicodeEncodeError as error:  # `encode` has met a byte that did not decode.
                raise self.encoding_error(line + error.object.count("\n", 0, error.start)) from None
            except UnicodeError:
                raise self.encoding_error(line) from None

    def line_error(self, line: int, problem: str) -> UsageError:
        return UsageError(f"{self.path}, line {line:,} {problem}")

    def encoding_error(self, line: int) -> UsageError:
        key = f"{self.settings.prefix}encoding"
        return self.line_error(
            line,
            f"is not text in {self.encoding}. Save the table as CSV in UTF-8, or name its "
            f"encoding: {key}=cp1252 for Western European Windows, or for example {key}=cp1251 "
            f"or {key}=utf-16-le.",
        )

    def _open_member(self, archive: zipfile.ZipFile) -> IO[bytes]:
        names = [name for name in archive.namelist() if not re.search("/$|^__MACOSX/", name)]
        if {"[Content_Types].xml", "mimetype"} & set(names):
            raise UsageError(f"{self.path} is a spreadsheet. Save its sheet as CSV.")
        wanted = [name for name in names if self.member and Path(name).name.startswith(self.member)]
        if len(found := wanted or names) != 1:
            raise UsageError(
                f"{self.path} holds {', '.join(names[:8]) or 'nothing'}. "
                f"Unzip it, and name {self.member or 'one file'}."
            )
        try:
            return archive.open(found[0])
        except RuntimeError as error:  # A password, or a method that Python lacks.
            raise UsageError(f"Cannot read {self.path}: {error}. Unzip it first.") from error


def _starts_with(stream: IO[bytes], magic: bytes) -> bool:
    start = stream.read(len(magic))
    stream.seek(0)
    return start == magic


def _decompress_z(stream: IO[bytes]) -> IO[bytes]:
    """Decompresses a Unix `.Z` file in memory, since such files are old and small."""
    try:
        return io.BytesIO(ncompress.decompress(stream.read()))
    except ValueError as error:
        raise OSError(str(error)) from error
