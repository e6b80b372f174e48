"""A result as GitHub-flavoured Markdown, for a pull request."""

import re
from collections.abc import Iterable, Iterator

from metewand_daemon.analysis.blocks import Block, Bullets, Column, Grid
from metewand_daemon.analysis.results import Verdicts
from metewand_daemon.analysis.units import printable

_STRONG_STYLES = ("bold", "red", "green")
_MOST_CHARACTERS = 55_000  # in a table. GitHub refuses a comment of over 65,536


def render_markdown(result: Verdicts, more: Iterable[Block] = ()) -> str:
    """Put the gate's decision first, since a long table would hide it."""
    return join_blocks([*result.conclusion(), *result.body(), *more])


def join_blocks(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, ("\n".join(_lines(block)) for block in blocks))) + "\n"


def _lines(block: Block) -> Iterator[str]:
    if isinstance(block, Bullets):
        yield from (f"- {_text(item)}" for item in block.items)
    elif isinstance(block, Grid):
        yield from [f"#### {_text(block.title)}", ""] if block.title else []
        yield from _table(block)
    else:
        yield f"**{_text(block.lead)}** " * bool(block.lead) + _text(block.text)


def _table(grid: Grid) -> Iterator[str]:
    yield _row(_text(it.header) for it in grid.columns)
    yield _row("--:" if it.is_figure else ":--" for it in grid.columns)
    size, rows = 0, len(grid.columns[0].cells)
    for place in range(rows):
        line = _row(_cell(it, it.cells[place]) for it in grid.columns)
        if (size := size + len(line)) > _MOST_CHARACTERS:
            yield f"\nAnd {rows - place:,} more, which `metewand compare` lists."
            return
        yield line


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _cell(column: Column, cell: str) -> str:
    return f"**{_text(cell)}**" if column.styles.get(cell) in _STRONG_STYLES else _text(cell)


def _text(text: str) -> str:
    """Keep names from becoming markup, HTML, mathematics, a list or the end of a cell."""
    line = printable(" ".join(text.split()))
    escaped = re.sub(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)
    return re.sub(r"^(\d*)([-+.)])(?!\d)", r"\1\\\2", escaped)
