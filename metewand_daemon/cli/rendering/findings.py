"""What a bisection or a history found, shown in a terminal."""

import math
from collections.abc import Sequence
from statistics import median

from metewand_daemon.analysis.search import wording
from metewand_daemon.analysis.search.findings import Bisection, History, Timeline
from metewand_daemon.analysis.units import format_count, format_ratio
from metewand_daemon.cli.rendering import terminal
from metewand_daemon.cli.rendering.tables import show, show_blocks, text
from metewand_daemon.cli.rendering.terminal import one_line, say
from metewand_daemon.client import Job
from metewand_daemon.errors import UsageError

_BARS = "▁▂▃▄▅▆▇█"
_WIDEST_CHART = 48
_WIDEST_POINT = 3
_LEAST_SPAN = 4  # thresholds from the lowest bar to the highest, so that noise looks flat


def findings_so_far(job: Job) -> Bisection | History:
    if (findings := job.findings(wait=False)) is None:
        raise UsageError(f"Job {job.id} has not begun its search: see `metewand status {job.id}`.")
    return findings


def show_findings(findings: Bisection | History) -> None:
    if isinstance(findings, History) and any(it.against for it in findings.series):
        _show_charts(findings)
    show_blocks(wording.blocks_of(findings))


def _show_charts(history: History) -> None:
    names = (wording.tag_or_short(history.commits, history.revisions[end]) for end in (0, -1))
    oldest, newest = map(one_line, names)
    say(f"{format_count(len(history.revisions), 'revision')}, from {oldest} to {newest}\n")
    width = max(8, min(_WIDEST_CHART, terminal.width() - 32))
    for series in history.series:
        if ratios := [point.ratio for point in series.points if point.ratio]:
            ends = f"{format_ratio(ratios[0])} to {format_ratio(ratios[-1])}"
            base = "" if series.against == history.revisions[0] else series.against or ""
            show(text(series.benchmark))
            say(f"  {chart(history, series, width)}  {ends}{base and ' of '}{wording.short(base)}")
    say()


def chart(history: History, series: Timeline, width: int) -> str:
    """Draws a bar for each revision, or for a few together. A dot is one that has no result."""
    sizes = {it.commit: math.log(it.ratio) for it in series.points if it.ratio}
    low, count = min(sizes.values()), len(history.revisions)
    span = max(max(sizes.values()) - low, _LEAST_SPAN * math.log1p(history.threshold))

    def bar(commits: Sequence[str]) -> str:
        known = [sizes[it] for it in commits if it in sizes]
        return _BARS[round((median(known) - low) / span * (len(_BARS) - 1))] if known else "·"

    cells = min(count, width)
    groups = (
        history.revisions[n * count // cells : (n + 1) * count // cells] for n in range(cells)
    )
    return "".join(bar(group) * min(_WIDEST_POINT, width // cells) for group in groups)
