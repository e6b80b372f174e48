"""A result's tables as LaTeX, which needs no package."""

from collections.abc import Iterable, Iterator

from metewand_daemon.analysis.blocks import Block, Bullets, Grid
from metewand_daemon.analysis.results import Verdicts
from metewand_daemon.analysis.units import one_line

_SPELLINGS = str.maketrans(
    {
        **{char: f"\\{char}" for char in "#$%&_{}"},
        # In braces, these form no ligature, and are no argument of the line break before them.
        **{char: f"{{{char}}}" for char in "[]*-`'"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "µ": r"\textmu{}",
        "×": r"$\times$",
        "±": r"$\pm$",
        "→": r"$\rightarrow$",
        "–": "--",
    }
)


def render_latex(result: Verdicts) -> str:
    return blocks_as_latex([*result.conclusion(), *result.body()])


def blocks_as_latex(blocks: Iterable[Block]) -> str:
    """Give a `tabular` for each table, and all else as comments."""
    return "\n\n".join(filter(None, ("\n".join(_lines(block)) for block in blocks))) + "\n"


def _lines(block: Block) -> Iterator[str]:
    if not isinstance(block, Grid):
        said = block.items if isinstance(block, Bullets) else [f"{block.lead} {block.text}".strip()]
        yield from (f"% {one_line(line)}" for line in said)
        return
    columns = block.columns
    yield rf"\begin{{tabular}}{{{''.join('r' if it.is_figure else 'l' for it in columns)}}}"
    if block.title:
        yield rf"\multicolumn{{{len(columns)}}}{{l}}{{{_text(block.title)}}} \\"
    yield from (r"\hline", _row(it.header for it in columns), r"\hline")
    yield from map(_row, zip(*(it.cells for it in columns), strict=True))
    yield from (r"\hline", r"\end{tabular}")


def _row(cells: Iterable[str]) -> str:
    return " & ".join(map(_text, cells)) + r" \\"


def _text(text: str) -> str:
    return one_line(text).translate(_SPELLINGS)
