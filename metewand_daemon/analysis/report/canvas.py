"""The look that all charts share, and their way into the page."""

import io
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib.style
from markupsafe import Markup
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from metewand_daemon.analysis.units import printable, time_unit

INK, MUTED, RULE, FAILED = "#1c2430", "#667085", "#e4e7ec", "#c0262d"
VERDICT_COLORS = {"same": MUTED, "faster": "#0b7a4b", "slower": FAILED, "inconclusive": MUTED}
# Red and green are kept for verdicts and failures.
PALETTE = ("#2f6fde", "#e58a00", "#8f56c9", "#12a5b8", "#d6609f", "#8a6a43", "#8fa31e", "#34405a")

WIDE, HALF = 10.4, 5.0  # inches
MAX_VECTOR_MARKS = 1500  # a chart with more embeds them as a bitmap

_STYLE = {
    "text.parse_math": False,  # a name with two dollar signs is no formula
    "svg.fonttype": "none",  # the browser sets the text, in any script
    "svg.hashsalt": "metewand",
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "font.size": 9,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": "#c5cbd6",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": RULE,
    "grid.linewidth": 0.6,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.wspace": 0.06,
}


class Chart(NamedTuple):
    caption: str
    svg: Markup
    legend: dict[str, str]  # name → colour


def assign_colors(labels: Iterable[str]) -> dict[str, str]:
    distinct = dict.fromkeys(labels)
    return {name: PALETTE[index % len(PALETTE)] for index, name in enumerate(distinct)}


@contextmanager
def styled() -> Iterator[None]:
    """Apply the report's style, whatever the user's matplotlibrc says."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def new_axes(width: float, height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height))
    return figure, figure.add_subplot()


def to_svg(figure: Figure) -> Markup:
    out = io.StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(out, format="svg", dpi=150, transparent=True, metadata=no_metadata)
    svg = out.getvalue()
    return Markup(svg[svg.index("<svg") :])  # matplotlib has escaped the text in it


def shortened(text: str, limit: int = 36) -> str:
    text = printable(" ".join(text.split()))
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"


def short_names(names: Sequence[str], limit: int) -> list[str]:
    """Shorten names that are too long, first by the file or the package that all of them share."""
    if len(names) > 1 and max(map(len, names)) > limit:
        shared = os.path.commonprefix(names)  # noqa: RUF071, as these are no paths
        start = max(shared.rfind(separator) for separator in ":/.") + 1
        names = [name[start:] for name in names]
    return [shortened(name, limit) for name in names]


def scale(axis: Axis, values: Iterable[float], show: Callable[[float], str]) -> None:
    """Make an axis linear for a narrow range, and logarithmic for a wide and positive one."""
    seen = list(values)
    low, high = min(seen), max(seen)
    if low > 0 and high / low >= 8:
        axes: Any = axis.axes
        (axes.set_xscale if axis is axes.xaxis else axes.set_yscale)("log")
        decades = math.log10(high / low)
        steps = (1, 2, 5) if decades < 1.8 else (1, 3) if decades < 3 else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=8))
        axis.set_minor_locator(ticker.NullLocator())
    else:
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: show(value)))


def time_tick(nanoseconds: float) -> str:
    name, length = time_unit(nanoseconds)
    return f"{nanoseconds / length:.5g} {name}" if nanoseconds else "0"


def ratio_tick(ratio: float) -> str:
    return f"{ratio:.5g}×"


def number_tick(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 and value % 1 == 0 else f"{value:.6g}"
