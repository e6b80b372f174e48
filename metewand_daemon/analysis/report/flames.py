"""Sizes and colours the boxes of a differential flame graph.

They are nested elements and no picture, so that names stay legible text at any width.
"""

from collections.abc import Iterable
from typing import NamedTuple

from matplotlib import colormaps
from matplotlib.colors import to_hex

from metewand_daemon.analysis.explanation.results import Explained, Flame
from metewand_daemon.analysis.units import format_percent

_NARROWEST = 0.005  # of the whole graph
_DEEPEST = 60
_STRONGEST = 0.24  # from the middle of the colour scale, at which dark text is still legible


class Box(NamedTuple):
    name: str
    title: str
    changed: bool
    width: float  # as a share of its caller's
    color: str
    children: list["Box"]


def with_graphs(explained: Iterable[Explained]) -> list[tuple[Explained, Box | None]]:
    return [(one, _graph(one.flame) if one.flame else None) for one in explained]


def _graph(root: Flame) -> Box:
    difference = root.time - root.baseline_time

    def box(flame: Flame, caller: Flame, depth: int) -> Box:
        own = flame.time - flame.baseline_time
        # A small box that holds the whole difference must stand out, as must a large one.
        strength = own / max(min(flame.width, abs(difference)), abs(own), abs(difference) / 4)
        shown = [it for it in flame.children if it.width >= _NARROWEST * root.width]
        shown = sorted(shown, key=lambda it: -it.width) if depth < _DEEPEST else []
        facts = (
            flame.function,
            flame.place,
            f"{format_percent(flame.baseline_time)} → {format_percent(flame.time)} of the "
            "baseline's time, with what it calls",
            f"{format_percent(own / difference)} of the difference",
        )
        return Box(
            flame.function,
            "\n".join(filter(None, facts)),
            flame.changed,
            flame.width / caller.width,
            to_hex(colormaps["RdBu_r"](0.5 + _STRONGEST * strength)),
            [box(child, flame, depth + 1) for child in shown],
        )

    return box(root, root, 0)
