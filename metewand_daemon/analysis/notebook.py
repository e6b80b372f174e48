"""A result as a fragment of HTML, which a notebook shows in its own style."""

from collections.abc import Iterable
from html import escape

from metewand_daemon.analysis.blocks import Block, Bullets, Column, Grid


def render_html(blocks: Iterable[Block]) -> str:
    # The classes keep MathJax from reading text with two dollar signs as a formula.
    return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *map(_html, blocks), "</div>"])


def _html(block: Block) -> str:
    if isinstance(block, Bullets):
        return f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in block.items)}</ul>"
    if not isinstance(block, Grid):
        return f"<p><b>{escape(block.lead)}</b> {escape(block.text)}</p>"
    columns = [
        [_cell("th", it, it.header), *(_cell("td", it, cell) for cell in it.cells)]
        for it in block.columns
    ]
    rows = "".join(f"<tr>{''.join(row)}</tr>" for row in zip(*columns, strict=True))
    return f"<table><caption>{escape(block.title)}</caption>{rows}</table>"


def _cell(tag: str, column: Column, text: str) -> str:
    side = "right" if column.is_figure else "left"
    return f'<{tag} style="text-align: {side}">{escape(text)}</{tag}>'
