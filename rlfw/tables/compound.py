"""Tells columns of lists and of text from categories and ids, by a sample of their cells."""

import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Sequence

import pyarrow as pa

from rlfw.core.errors import UsageError
from rlfw.tables.encoder import FEWEST_FOR_A_PLACE, Column
from rlfw.tables.lists import SEPARATORS
from rlfw.tables.settings import MOST_ITEMS, FeatureSettings
from rlfw.tables.table import Table
from rlfw.tables.words import split_words

SAMPLE_CELLS = 5_000
_PERSONAL = re.compile(
    r"(.*[\W_])?((full|first|last|sur|user|customer|reader|person)[\W_]?name|address|street)"
)
_WORDS_OF_A_PHRASE = 3
_CELLS_TO_TELL = 20


def compound_column(name: str, cells: Sequence[str], settings: FeatureSettings) -> Column | None:
    """Returns the encoding of a column of lists or of text, or None if these cells are neither."""
    text = Column(name, "text", buckets=settings.text_features)
    if is_among(name, settings.text):
        return text
    if is_among(name, settings.lists):
        return _list_column(name, cells, settings, certain=True)
    values = list(dict.fromkeys(cells))
    # Among arms, a name is that of a product.
    if not values or _PERSONAL.fullmatch(name) or (name, settings.prefix) == ("name", "columns."):
        return None
    if column := _list_column(name, cells, settings, certain=False):
        return column if settings.lists is None else None
    return text if settings.text is None and _is_text(values, len(cells)) else None


def is_among(name: str, names: Sequence[str] | None) -> bool:
    return name.casefold() in map(str.casefold, names or ())


def _list_column(
    name: str, cells: Sequence[str], settings: FeatureSettings, *, certain: bool
) -> Column | None:
    bare = "".join(cell for cell in cells if cell[0] != "[")
    signs = (settings.list_separator or "") + SEPARATORS
    separator = next((sign for sign in signs if sign in bare), settings.list_separator or "")
    bracketed = 2 * sum(cell[0] + cell[-1] in ("[]", "{}") for cell in cells) > len(cells)
    if not (certain or separator or bracketed):
        return None
    column = Column(name, "list", separator="" if bracketed else separator, unseen=True)
    try:
        chunks = Table.of({name: [*cells]}, "A sample", lenient=certain).chunks()
        lists = [items or [] for chunk in chunks for items in column.read(chunk).to_pylist()]
    except UsageError:
        return None
    if not (certain or _are_lists(lists, column.separator)):
        return None
    counts = Counter(item for items in lists for item in set(items))
    fewest = FEWEST_FOR_A_PLACE if len(counts) > MOST_ITEMS / 5 else 1
    common = sorted(counts, key=lambda item: (-counts[item], item))[:MOST_ITEMS]
    items = sorted(item for item in common if counts[item] >= fewest)
    # A later file may have another separator, unless the items themselves hold such signs.
    fixed = settings.list_separator or not set(SEPARATORS).isdisjoint("".join(counts))
    separator = column.separator if fixed else ""
    return dataclasses.replace(column, categories=tuple(items), separator=separator)


def are_joined_codes(cells: Sequence[str]) -> bool:
    """Whether cells such as `101,105,110` are lists. Large numbers begin with 1 to 3 digits."""
    values = set(cells)
    of_threes = all(re.fullmatch(r"\d{3}(,\d{3})*", value) for value in values)
    return of_threes and len(values) >= _CELLS_TO_TELL and len({*map(len, values)}) > 1


def _are_lists(lists: Sequence[Sequence[str]], separator: str) -> bool:
    """Whether items come again in other company, as tags do, and the parts of an address do not."""
    distinct = {tuple(items) for items in lists}
    uses = [item for items in distinct for item in items]
    items = set(uses)
    if _are_vectors(distinct) or (separator == "," and _are_records(distinct)):
        return False
    if not separator:
        return 0 < len(items) <= max(50, 0.9 * sum(map(len, lists)))
    if sum(len(item.split()) for item in items) > _WORDS_OF_A_PHRASE * len(items):
        return False
    if 10 * sum(len(one) > 1 for one in distinct) < len(distinct):
        return False
    in_other_company = len(uses) > 1.1 * len(items)
    if separator != ",":
        return in_other_company
    return len(items) < len(distinct) or (in_other_company and len({*map(len, distinct)}) > 2)


def _are_vectors(lists: Collection[Sequence[str]]) -> bool:
    """Whether the items are measurements: fractions, or so many counts that they repeat."""
    items = [item for one in lists for item in one]
    if 2 * sum(bool(re.fullmatch(r"-?\d*\.\d+(e-?\d+)?", item)) for item in items) > len(items):
        return True
    repeating = sum(len(set(one)) < len(one) for one in lists)
    of_one_length = len({len(one) for one in lists if one}) == 1
    return of_one_length and all(map(str.isdigit, items)) and 2 * repeating > len(lists)


def _are_records(lists: Collection[Sequence[str]]) -> bool:
    """Whether each place has values of its own, as in a date or an address."""
    if len({*map(len, lists)}) != 1:
        return False
    places = [set(place) for place in zip(*lists, strict=True)]
    return sum(map(len, places)) == len(set[str]().union(*places))


def _is_text(values: Sequence[str], rows: int) -> bool:
    """Whether the values are phrases: more of them than they have words, or one for each row."""
    words = split_words(pa.array(values, pa.string())).flatten().to_pylist()
    length, vocabulary = len(words) / len(values), set(words)
    spaced = 2 * sum(" " in value or not value.isascii() for value in values) > len(values)
    # Times, codes and addresses have many digits.
    if not spaced or 3 * sum(any(map(str.isdigit, word)) for word in words) > len(words):
        return False
    if length > 1.5 and len(values) > 2 * len(vocabulary):
        return True
    own_phrases = len(values) >= min(0.9 * rows, 300)
    return (length >= _WORDS_OF_A_PHRASE - 0.5 and own_phrases) or (
        length > _WORDS_OF_A_PHRASE and len(values) > 50
    )
