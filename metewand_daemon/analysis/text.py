"""Lays blocks out as lines of a given width, with nothing cut off and no word broken.

- Columns that don't fit go in a further table, which has only the rows that they say something of.
- A name too long for its column has a line to itself, with its figures beneath.
- Text folds at spaces, and a word longer than a line at its punctuation.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len, chop_cells
from rich.text import Text

from metewand_daemon.analysis.blocks import Block, Bullets, Column, Grid
from metewand_daemon.analysis.units import UNKNOWN, one_line

_GAP = "  "
_NARROWEST_FOLD = 18
_WIDEST_PROSE = 100
_NEXT_PART = r"(?<=::)|(?<=\S)(?=[\[(])"  # of a name such as file.py::test[case] or f(size=1)
_BREAKS = [
    re.compile(it)
    for it in (r"(?<= )", _NEXT_PART, r"(?<=[-/,.=])", r"(?<=_)", r"(?<=[a-z])(?=[A-Z])")
]
_PREFIX_END = re.compile(rf"{_NEXT_PART}|(?<=\w\.)(?=[^\W\d][\w.]*(\(|$))")  # or of a dotted one


def render_lines(blocks: Iterable[Block], width: int) -> list[Text]:
    lines: list[Text] = []
    for block in blocks:
        if isinstance(block, Bullets):
            for item in block.items:
                first, *rest = fold(one_line(item), min(width, _WIDEST_PROSE) - 2)
                lines += map(Text, [f"- {first}", *(f"  {line}" for line in rest)])
            continue
        lines += [Text()] * bool(lines)
        if isinstance(block, Grid):
            lines += [Text(it, "bold") for it in fold(one_line(block.title), width) if it]
            lines += table_lines(block.columns, width)
        else:
            words = one_line(f"{block.lead} {block.text}".strip())
            first_line, *others = map(Text, fold(words, min(width, _WIDEST_PROSE)))
            first_line.stylize(f"bold {block.style}", 0, len(block.lead))
            lines += [first_line, *others]
    return lines


def table_lines(columns: Sequence[Column], width: int) -> list[Text]:
    """Lay out a table whose first column names the rows. Empty columns are left out."""
    key, *others = (
        it._replace(header=one_line(it.header), cells=[*map(one_line, it.cells)]) for it in columns
    )
    parts: list[list[Column]] = [[]]
    for column in (it for it in others if any(it.cells)):
        needed = sum(_narrowest(it) + len(_GAP) for it in (key, *parts[-1])) + _narrowest(column)
        if parts[-1] and needed > width:
            parts.append([])
        parts[-1].append(column)
    lines = list(_lines([key, *parts[0]], width))
    for part in parts[1:]:
        rows = [
            row for row in range(len(key.cells)) if {it.cells[row] for it in part} - {"", UNKNOWN}
        ]
        shown = [it._replace(cells=[it.cells[row] for row in rows]) for it in (key, *part)]
        lines += [Text(), *_lines(shown, width)]
    return lines


def fold(text: str, width: int) -> list[str]:
    lines = [""]
    for piece in _pieces(text, width, _BREAKS):
        if lines[-1] and cell_len(lines[-1] + piece.rstrip()) > width:
            lines.append("")
        lines[-1] += piece
    return [line.rstrip() for line in lines] if len(lines) > 1 else lines


def _pieces(text: str, width: int, breaks: Sequence[re.Pattern[str]]) -> Iterator[str]:
    """Split a text into pieces that fit, each at the best of the breaks that will do."""
    if cell_len(text.rstrip()) <= width:
        yield text
    elif not breaks:
        yield from chop_cells(text, max(width, 2))
    else:
        for piece in breaks[0].split(text):
            yield from _pieces(piece, width, breaks[1:])


def _widest(column: Column) -> int:
    return max(map(cell_len, (column.header, *column.cells)))


def _narrowest(column: Column) -> int:
    whole = max(map(cell_len, column.cells), default=0) if column.is_figure else 0
    return max(whole, min(_widest(column), _NARROWEST_FOLD))


def _lines(columns: Sequence[Column], width: int) -> Iterator[Text]:
    key, widths = columns[0], list(map(_narrowest, columns))
    spare = width - sum(widths) - len(_GAP) * (len(columns) - 1)
    names = list(_names(key, max(widths[0] + spare, cell_len(key.header))))
    widths[0] = max(cell_len(name) for name in (key.header, *(name for _, name in names)))
    spare += _narrowest(key) - widths[0]
    for place, column in enumerate(columns[1:], 1):
        widths[place] += (more := max(0, min(spare, _widest(column) - widths[place])))
        spare -= more

    def row(cells: Sequence[str], styles: Sequence[str]) -> Iterator[Text]:
        folded = list(map(fold, cells, widths))
        for depth in range(max(map(len, folded))):
            line = Text()
            for column, own, style, room in zip(columns, folded, styles, widths, strict=True):
                part = own[depth] if depth < len(own) else ""
                padding = " " * (room - cell_len(part))
                line.append(padding * column.is_figure).append(part, style)
                line.append(padding * (not column.is_figure) + _GAP)
            line.rstrip()
            yield line

    yield from row([it.header for it in columns], ["dim"] * len(columns))
    for place, (above, name) in enumerate(names):
        styles = [it.styles.get(it.cells[place], "") for it in columns]
        if above:
            first, *rest = (
                fold(above, width) if cell_len(above) <= width else fold(above, width - 2)
            )
            yield from (Text(line, styles[0]) for line in (first, *(_GAP + it for it in rest)))
        if any(cells := [name, *(it.cells[place] for it in columns[1:])]):
            yield from row(cells, styles)


def _names(key: Column, room: int) -> Iterator[tuple[str, str]]:
    """Give each name as what goes on a line above its row, and what goes in the row."""
    heading = ""
    for place, name in enumerate(key.cells):
        if cell_len(name) <= room:
            heading = ""
            yield "", name
            continue
        near = key.cells[max(0, place - 1) : place + 2] if key.shares_prefixes else ()
        ends = (
            end
            for end in (it.end() for it in _PREFIX_END.finditer(name))
            if cell_len(_GAP + name[end:]) <= room
            and sum(other.startswith(name[:end]) for other in near) > 1
        )
        end = next(ends, len(name))
        yield name[:end] * (name[:end] != heading), name[end:] and _GAP + name[end:]
        heading = name[:end]
