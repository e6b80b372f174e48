"""What a result is made of when people read it, in a terminal, on a page or on paper."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Column(NamedTuple):
    header: str
    cells: Sequence[str]
    is_figure: bool = False  # aligned to the right, and never folded
    styles: Mapping[str, str] = {}  # "bold", "dim" or a colour, by a cell's whole text
    shares_prefixes: bool = False  # neighbours start alike, which need be said only once


class Grid(NamedTuple):
    """A table's text. Its first column names the rows."""

    title: str
    columns: Sequence[Column]


class Paragraph(NamedTuple):
    text: str
    lead: str = ""  # words that stand out before it
    style: str = ""  # of the lead


class Bullets(NamedTuple):
    items: Sequence[str]


Block = Grid | Paragraph | Bullets

_MOST_LISTED = 10


def figures(header: str, cells: Sequence[str]) -> Column:
    return Column(header, cells, is_figure=True)


def first_few(items: Sequence[str]) -> list[str]:
    """Cut a long list short, and say by how much."""
    if len(items) <= _MOST_LISTED + 1:
        return list(items)
    return [*items[:_MOST_LISTED], f"and {len(items) - _MOST_LISTED:,} more"]
