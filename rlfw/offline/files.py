"""Opens a file as bytes or as text, whatever it is packed in."""

import codecs
import contextlib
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

from rlfw.core.errors import UsageError

_FORMATS = "CSV, TSV, Parquet or JSON Lines"
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
# Western languages seldom have four signs beyond ASCII in a row, and other scripts nearly always.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}|[\x81\x8d\x8f\x90\x9d]")
WINDOWS = "cp1252"


@dataclass(frozen=True)
class File:
    path: Path
    prefix: str = ""
    """Of the settings that messages name."""
    member: str | None = None
    """The start of the name of the file to take from a zip of several."""

    @contextlib.contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        """Unpacked, as its first bytes demand. A fault in reading becomes a `UsageError`."""
        try:
            if self.path.exists() and not self.path.is_file():
                kind = "a folder" if self.path.is_dir() else "a pipe or a device"
                raise UsageError(f"{self.path} is {kind}. Name a file.")
            with contextlib.ExitStack() as stack:
                stream: IO[bytes] = stack.enter_context(self.path.open("rb"))
                if _starts(stream, b"PK\x03\x04"):
                    archive = stack.enter_context(zipfile.ZipFile(stream))
                    stream = stack.enter_context(self._unzipped(archive))
                if _starts(stream, b"\x1f\x8b"):
                    stream = cast(IO[bytes], stack.enter_context(gzip.open(stream)))
                elif _starts(stream, b"\x1f\x9d"):
                    stream = _uncompressed(stream)
                yield stream
        except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
            cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
            raise UsageError(f"Cannot read {self.path}: {cause}.") from error

    @contextlib.contextmanager
    def text(self, encoding: str) -> Iterator[IO[str]]:
        """Every kind of line end is read as a line feed."""
        try:
            with self.binary() as stream, io.TextIOWrapper(stream, encoding) as text:
                yield text
        except UnicodeError as error:
            raise self._unknown_encoding(f"is not in {encoding}") from error

    def encoding(self, given: str | None) -> str:
        """Without a byte-order mark it reads the whole file, as the first accent may come late."""
        with self.binary() as stream:
            start = stream.read(4096)
            for mark, name in _MARKS.items():
                if start.startswith(mark):
                    return name
            if given:
                return given
            for name, zeros in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2])):
                if zeros.count(0) > 0.6 * len(zeros) and start.count(0) < 0.55 * len(start):
                    return name
            if len(re.findall(rb"[\x01-\x08\x0e-\x19]", start)) > len(start) / 100:
                raise UsageError(f"{self.path} is not a table that rlfw reads. Use {_FORMATS}.")
            stream.seek(0)
            return self._utf8_or_windows(stream)

    def _utf8_or_windows(self, stream: IO[bytes]) -> str:
        line, accents = 1, False
        while block := stream.read(2**20) + stream.readline():
            try:
                accents |= not block.decode().isascii()
            except UnicodeDecodeError as error:
                before = block[: error.start]
                if accents or not before.isascii() or _NOT_WESTERN.search(block):
                    line += before.count(b"\n")
                    raise self._unknown_encoding(f"is not in UTF-8 at line {line:,}") from None
                return WINDOWS
            line += block.count(b"\n")
        return "utf-8"

    def _unknown_encoding(self, fault: str) -> UsageError:
        return UsageError(
            f"{self.path} {fault}. Save it as UTF-8, or name its encoding, "
            f"as in {self.prefix}encoding=cp1251."
        )

    def _unzipped(self, archive: zipfile.ZipFile) -> IO[bytes]:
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


def _starts(stream: IO[bytes], magic: bytes) -> bool:
    start = stream.read(len(magic))
    stream.seek(0)
    return start == magic


def _uncompressed(stream: IO[bytes]) -> IO[bytes]:
    """The `.Z` of Unix's `compress`, which only old and small files have: it is held whole."""
    try:
        return io.BytesIO(ncompress.decompress(stream.read()))
    except ValueError as error:
        raise OSError(str(error)) from error
