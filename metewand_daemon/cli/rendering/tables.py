"""Lays out tables that fit the terminal without cutting anything off."""

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from metewand_daemon.cli.rendering import terminal
from metewand_daemon.cli.rendering.terminal import one_line

_GAP = 2
_NARROWEST_FOLD = 18

STATE_STYLES = {
    "running": "cyan",
    "succeeded": "green",
    "failed": "red",
    "cancelled": "yellow",
    "interrupted": "yellow",
}


class Column(NamedTuple):
    header: str
    cells: Sequence[str]
    is_figure: bool = False  # aligned to the right, and never folded
    styles: Mapping[str, str] = {}  # by a cell's whole text

    @property
    def narrowest(self) -> int:
        header, *cells = (cell_len(one_line(text)) for text in (self.header, *self.cells))
        widest = max(cells, default=0)
        if self.is_figure:
            return max(widest, min(header, _NARROWEST_FOLD))
        return min(max(widest, header), _NARROWEST_FOLD)


def figures(header: str, cells: Sequence[str]) -> Column:
    return Column(header, cells, is_figure=True)


def text(words: str, style: str = "") -> Text:
    return Text(one_line(words), style)


def tables(key: Column, *columns: Column, width: int) -> Iterator[Table]:
    """Yields as many tables as the columns need, each led by `key`. Empty columns are left out."""
    fitting, used = [key], key.narrowest
    for column in columns:
        if not any(column.cells):
            continue
        needed = _GAP + column.narrowest
        if used + needed > width and len(fitting) > 1:
            yield _table(fitting)
            fitting, used = [key], key.narrowest
        fitting.append(column)
        used += needed
    yield _table(fitting)


def _table(columns: Sequence[Column]) -> Table:
    table = Table(box=None, pad_edge=False, padding=(0, _GAP // 2), header_style="dim")
    for column in columns:
        is_fixed = column.is_figure or column.narrowest < _NARROWEST_FOLD
        table.add_column(
            text(column.header),
            justify="right" if column.is_figure else "left",
            overflow="fold",
            width=column.narrowest if is_fixed else None,
        )
    cells = [[text(cell, each.styles.get(cell, "")) for cell in each.cells] for each in columns]
    for row in zip(*cells, strict=True):
        table.add_row(*row)
    return table


def render(*parts: RenderableType) -> list[str]:
    console = Console(
        file=(page := io.StringIO()),
        width=terminal.width(),
        force_terminal=os.isatty(terminal.STDOUT),
        markup=False,
        emoji=False,
        highlight=False,
    )
    for part in parts:
        console.print(part)
    return [line.rstrip() for line in page.getvalue().splitlines()]


def show(*parts: RenderableType) -> None:
    terminal.write("".join(f"{line}\n" for line in render(*parts)).encode())


def show_table(key: Column, *columns: Column) -> None:
    for index, table in enumerate(tables(key, *columns, width=terminal.width())):
        show(*[""] * bool(index), table)
