"""How to read a table where its file leaves that open, and the limits on a table."""

import codecs
import datetime
import re
import zoneinfo
from dataclasses import dataclass
from typing import Literal

from rlfw.core.errors import UsageError, suggestion
from rlfw.core.settings import Settings, setting

LONGEST_LINE, LONGEST_CELL = 2_000_000, 500_000
"""In bytes of UTF-8."""
MOST_COLUMNS = 5_000
MOST_CATEGORIES = 10_000
"""In one column."""
MOST_FEATURES = 20_000
"""In an encoded row."""
MOST_LABELS = 1_000

SEPARATORS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "space": " "}


@dataclass(frozen=True, kw_only=True)
class ReadSettings(Settings):
    """A base for a section's settings. Messages name these keys with that section's prefix."""

    separator: str | None = setting(
        None, "comma, semicolon, tab, pipe, space, or one character (null: from the file)."
    )
    decimal: Literal["auto", "point", "comma"] = setting("auto", "The decimal mark.")
    encoding: str | None = setting(
        None, "Such as cp1252 (null: UTF-8, or as a byte-order mark says)."
    )
    header: int | None = setting(
        None, "The line of the column names; 0 if there are none (null: from the file).", low=0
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
    """A base for a section's settings: what a column of times leaves open."""

    timezone: str = setting(
        "UTC", "Where days begin, and the zone of times that name none: Europe/Paris, or +02:00."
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
    """A base for a section's settings: which columns become features, and of what kind."""

    ignore: tuple[str, ...] = setting((), "Columns to leave out.")
    categorical: tuple[str, ...] = setting((), "Columns to take as categories, even of numbers.")

    def __post_init__(self) -> None:
        for key in ("ignore", "categorical"):
            given = getattr(self, key)
            names = given if isinstance(given, list | tuple) else [given]
            object.__setattr__(self, key, [as_name(name) for name in names])
        super().__post_init__()


def as_name(value: object) -> object:
    """A column may be named 10, which arrives from the command line as a number."""
    return str(value) if type(value) is int else value
