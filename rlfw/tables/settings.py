"""The settings for reading and encoding a table, and the limits on its size."""

import codecs
import datetime
import re
import zoneinfo
from dataclasses import dataclass
from typing import Literal

from rlfw.core.errors import UsageError, suggestion
from rlfw.core.settings import Settings, setting

MAX_LINE_BYTES, MAX_CELL_BYTES = 2_000_000, 500_000
MAX_COLUMNS = 5_000
MOST_CATEGORIES = 10_000
"""The most categories in one column."""
MOST_ITEMS = 500
"""The most items of a column of lists that get features of their own."""
MOST_FEATURES = 20_000
"""The most features in an encoded row."""
MAX_LABELS = 1_000

SEPARATORS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "space": " "}


@dataclass(frozen=True, kw_only=True)
class ReadSettings(Settings):
    """How to read a file whose format is ambiguous. A section's settings inherit these keys."""

    separator: str | None = setting(
        None,
        "The separator: comma, semicolon, tab, pipe, space, or one character (null: detected).",
    )
    decimal: Literal["auto", "point", "comma"] = setting("auto", "The decimal mark.")
    encoding: str | None = setting(
        None, "The text encoding, such as cp1252 (null: UTF-8, or as a byte-order mark says)."
    )
    header: int | None = setting(
        None, "The line of the column names; 0 if there are none (null: detected).", low=0
    )

    @property
    def decimal_mark(self) -> str | None:
        return {"point": ".", "comma": ","}.get(self.decimal)

    def __post_init__(self) -> None:
        super().__post_init__()
        separator = SEPARATORS.get(self.separator or "", self.separator)
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise UsageError(
                f"{self.prefix}separator={self.separator} is not a choice. "
                f"Use {', '.join(SEPARATORS)}, or one character."
            )
        try:
            if self.encoding is not None:
                "".encode(codecs.lookup(self.encoding).name)
        except (LookupError, ValueError):
            raise UsageError(
                f"{self.prefix}encoding={self.encoding} is not an encoding. "
                "Use one of Python's names, such as utf-8, cp1251 or shift_jis."
            ) from None


@dataclass(frozen=True, kw_only=True)
class TimeSettings(Settings):
    """How to read a column of times. A section's settings inherit these keys."""

    timezone: str = setting(
        "UTC", "The time zone of days, and of times that name none: Europe/Paris, or +02:00."
    )
    dates: Literal["auto", "day_first", "month_first"] = setting(
        "auto", "How to read 01/02/2026 (auto: as the column's other dates show)."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.zone()

    def zone(self) -> datetime.tzinfo:
        if self.timezone.upper() in ("UTC", "GMT", "Z"):
            return datetime.UTC
        if offset := re.fullmatch(
            r"(?:UTC|GMT)?([-+])(0?\d|1[0-4])(?::?([0-5]\d))?", self.timezone
        ):
            size = datetime.timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
            return datetime.timezone(-size if offset[1] == "-" else size)
        try:
            return zoneinfo.ZoneInfo(self.timezone)
        except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
            advice = suggestion(
                self.timezone,
                zoneinfo.available_timezones(),
                otherwise="Use a name such as Europe/Paris, or an offset such as +02:00.",
            )
            raise UsageError(
                f"{self.prefix}timezone={self.timezone} is not a time zone. {advice}"
            ) from None


@dataclass(frozen=True, kw_only=True)
class FeatureSettings(Settings):
    """Which columns become features, and of what kind. A section's settings inherit these keys."""

    ignore: tuple[str, ...] = setting((), "Columns to leave out.")
    categorical: tuple[str, ...] = setting((), "Columns to take as categories, even of numbers.")
    lists: tuple[str, ...] | None = setting(
        None, "The columns of lists, which give a feature for each item (null: detected)."
    )
    list_separator: str | None = setting(
        None, "What separates the items of a list without brackets (null: from the file)."
    )
    text: tuple[str, ...] | None = setting(
        None, "The columns of text, which give hashed words (null: detected)."
    )
    text_features: int = setting(256, "The features of a column of text.", low=8, high=16_384)

    def __post_init__(self) -> None:
        for key in ("ignore", "categorical", "lists", "text"):
            if (given := getattr(self, key)) is not None:
                names = given if isinstance(given, list | tuple) else [given]
                object.__setattr__(self, key, [as_name(name) for name in names])
        super().__post_init__()
        if self.list_separator is not None and len(self.list_separator) != 1:
            raise UsageError(
                f"{self.prefix}list_separator={self.list_separator} must be one character."
            )


def as_name(value: object) -> object:
    """Turns a column name such as 10, which the command line gives as a number, into text."""
    return str(value) if type(value) is int else value
