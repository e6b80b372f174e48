"""An explanation as data. As JSON, without its flames, this is the result of `explain`."""

import re

from msgspec import Struct
from msgspec.structs import replace

from metewand_daemon.analysis.blocks import Block, Column, Grid, Paragraph, figures
from metewand_daemon.analysis.search.wording import short
from metewand_daemon.analysis.units import UNKNOWN, format_percent, format_ratio, format_value

_HASH = re.compile("[0-9a-f]{40,64}")
_NOTHING_CHANGED = "No benchmark was found faster or slower, so there is nothing to explain."
_DISTURBED = (
    "The machine was busy during the profiling, so the shares are rough. "
    "`metewand explain --again` profiles anew."
)


class FunctionShare(Struct, frozen=True, kw_only=True):
    function: str
    file: str
    line: int  # on the measured side, or on the baseline if only that has the function
    share: float  # of the difference; below 0 if it went the other way
    calls: float | None  # in one call of the benchmark; None where they could not be counted
    baseline_calls: float | None
    changed: bool  # the diff between the revisions touches it
    changed_caller: str | None  # if not, the function that it touches and that led here


class Flame(Struct, kw_only=True):
    """A function under one chain of callers. Times are shares of the baseline's whole time."""

    function: str
    place: str
    changed: bool
    time: float = 0
    baseline_time: float = 0
    width: float = 0  # at each leaf the larger time, so that what is gone shows too
    children: list["Flame"] = []


class Explained(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One comparison that showed a difference."""

    benchmark: str
    baseline: str
    commit: str | None  # the culprit, after a bisection
    ratio: float
    functions: list[FunctionShare]
    reason: str | None  # why there are no functions
    disturbed: bool  # other work took its CPU during the profiling
    flame: Flame | None = None

    @property
    def heading(self) -> str:
        baseline = short(self.baseline) if _HASH.fullmatch(self.baseline) else self.baseline
        against = f"at {short(self.commit)}" if self.commit else f"against {baseline}"
        return f"{self.benchmark}: {format_ratio(self.ratio)} {against}"

    def columns(self) -> list[Column]:
        rows = self.functions
        return [
            Column("Function", [it.function for it in rows]),
            figures("Share", [format_percent(it.share) for it in rows]),
            figures("Calls", [*map(_calls_of, rows)]),
            Column("Diff", [*map(_remark_on, rows)], styles={"changed": "bold"}),
            Column("File", [f"{it.file}:{it.line}" if it.file else "" for it in rows]),
        ]


class Explanation(Struct, frozen=True):
    benchmarks: list[Explained]

    def as_dict(self) -> dict[str, list[Explained]]:
        return {"benchmarks": [replace(it, flame=None) for it in self.benchmarks]}

    def blocks(self, most: int | None = None) -> list[Block]:
        blocks: list[Block] = [
            Paragraph(it.reason, f"{it.heading}.") if it.reason else Grid(it.heading, it.columns())
            for it in self.benchmarks[:most]
        ]
        if rest := len(self.benchmarks) - len(blocks):
            blocks.append(Paragraph(f"And {rest:,} more, which `metewand explain` lists."))
        blocks += [Paragraph(_DISTURBED)] * any(it.disturbed for it in self.benchmarks)
        return blocks or [Paragraph(_NOTHING_CHANGED)]


def _remark_on(row: FunctionShare) -> str:
    return f"under {row.changed_caller}" if row.changed_caller else "changed" * row.changed


def _calls_of(row: FunctionShare) -> str:
    before, after = map(_format_calls, (row.baseline_calls, row.calls))
    return after if before == after else f"{before} → {after}"


def _format_calls(calls: float | None) -> str:
    if calls is None:
        return UNKNOWN
    return f"{calls:,.0f}" if calls >= 100 or calls == int(calls) else format_value(round(calls, 2))
