"""What a bisection or a history found. As JSON, these are the results of those commands."""

from typing import Literal

from msgspec import Struct

from metewand_daemon.analysis.search.graph import CommitNode

Interval = tuple[float, float]

# creep: the ends differ, and no one commit makes the threshold. broken: it runs at neither end.
Outcome = Literal["found", "same", "creep", "inconclusive", "broken", "unfinished"]


class Culprit(Struct, frozen=True, kw_only=True):
    """A change in one benchmark, and the commit that made it or those that may have."""

    benchmark: str
    commit: str | None  # None if commits that were not measured, or don't run, hide it
    subject: str | None
    candidates: list[str]  # oldest first
    ratio: float  # after to before; above 1 is slower
    interval: Interval
    range: str | None = None  # in a history, the two neighbours as `bisect` takes them
    job: str | None = None  # in a bisection, the run that confirmed it
    job_candidate: str | None = None  # the `candidate` of its comparison in that run


class Searched(Struct, kw_only=True):
    """How one benchmark's bisection went."""

    benchmark: str
    outcome: Outcome = "unfinished"
    good: str  # the range's ends, or the outermost commits at which it runs
    bad: str
    ratio: float | None = None  # of `bad` to `good`
    interval: Interval | None = None
    creep: float | None = None  # the part of the ratio that no culprit explains, if that is notable
    problem: str | None = None  # why it doesn't run at an end
    doubts: list[str] = []  # where a change may have been missed, and why


class Bisection(Struct, frozen=True, kw_only=True, tag="bisect", tag_field="kind"):
    good: str
    bad: str
    threshold: float
    culprits: list[Culprit]
    benchmarks: list[Searched]
    notes: list[str] = []


class HistoryPoint(Struct, frozen=True):
    commit: str
    ratio: float | None  # None where the benchmark doesn't run
    interval: Interval | None


class Timeline(Struct, frozen=True, kw_only=True):
    """One benchmark over the revisions that have been measured, oldest first."""

    benchmark: str
    against: str | None  # the common revision; None if it runs at neither end
    points: list[HistoryPoint]
    problem: str | None = None  # why the newest point that lacks an interval does


class History(Struct, frozen=True, kw_only=True, tag="history", tag_field="kind"):
    threshold: float
    revisions: list[str]
    commits: dict[str, CommitNode]  # of the revisions
    series: list[Timeline]
    steps: list[Culprit]
    notes: list[str] = []
