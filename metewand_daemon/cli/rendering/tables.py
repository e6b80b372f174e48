"""Prints tables and other blocks to fit the terminal, in colour if it has that."""

import io
import os
from collections.abc import Iterable

from rich.console import Console, RenderableType
from rich.text import Text

from metewand_daemon.analysis.blocks import Block
from metewand_daemon.analysis.blocks import Column as Column
from metewand_daemon.analysis.blocks import figures as figures
from metewand_daemon.analysis.text import render_lines, table_lines
from metewand_daemon.cli.rendering import terminal
from metewand_daemon.cli.rendering.terminal import one_line

STATE_STYLES = {
    "running": "cyan",
    "succeeded": "green",
    "failed": "red",
    "cancelled": "yellow",
    "interrupted": "yellow",
}


def text(words: str, style: str = "") -> Text:
    return Text(one_line(words), style)


def table(*columns: Column, width: int) -> Text:
    """Lays out a table whose first column names the rows. Empty columns are left out."""
    return _joined(table_lines(columns, width))


def _joined(lines: Iterable[Text]) -> Text:
    return Text("\n", no_wrap=True, overflow="ignore").join(lines)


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
        console.print(part, crop=False)
    return [line.rstrip() for line in page.getvalue().splitlines()]


def show(*parts: RenderableType) -> None:
    terminal.write("".join(f"{line}\n" for line in render(*parts)).encode())


def show_table(*columns: Column) -> None:
    show(table(*columns, width=terminal.width()))


def show_blocks(blocks: Iterable[Block]) -> None:
    if lines := render_lines(blocks, terminal.width()):
        show(_joined(lines))
