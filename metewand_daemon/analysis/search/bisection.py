"""Finds the commits that changed each benchmark.

- A stretch of commits is searched only if its ends, compared directly, differ by the threshold.
- It is split in the middle. The first half is measured, and the second gets the rest of the
  change. The search follows the larger part, and the smaller too if that is clearly a change.
- A commit is blamed only if a fresh comparison with its parent shows the threshold.
- What was passed over as flat, on either side, is then a stretch of its own. That finds a second
  step, and mends a wrong turn.
- A part well under the threshold is followed no further, so a creep ends with nobody blamed.

One step among 1,000 commits takes 14 comparisons: the ends, ten splits, the culprit, both sides.
"""

import math
from collections.abc import Container, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from metewand_daemon.analysis.search.findings import Bisection, Culprit, Searched
from metewand_daemon.analysis.search.graph import CommitGraph
from metewand_daemon.analysis.search.steps import (
    Asking,
    Change,
    Question,
    Reading,
    SearchMachine,
    SearchStep,
    probe,
)
from metewand_daemon.analysis.search.wording import short
from metewand_daemon.analysis.units import format_interval

_WORTH_FOLLOWING = 0.9  # of the threshold, since a part's size is only roughly known
_CLEAR_MARGINS = 2  # from no change, for a smaller part to be followed at once
_MOST_BROKEN = 20  # in one stretch. After that, commits between broken ones are taken as broken.

Line = Sequence[str]  # commits, each a child of the one before


class Bisector(SearchMachine[Bisection]):
    def __init__(
        self,
        graph: CommitGraph,
        benchmarks: Iterable[str],
        threshold: float,
        steps: Iterable[SearchStep],
    ) -> None:
        self._graph, self._threshold = graph, threshold
        self._each = {name: _BenchmarkBisector(graph, name, threshold) for name in benchmarks}
        line = graph.main_line()
        super().__init__({name: it.search(line) for name, it in self._each.items()}, steps)

    def findings(self) -> Bisection:
        places = {name: place for place, name in enumerate(self._graph.commits)}
        return Bisection(
            good=self._graph.start,
            bad=self._graph.end,
            threshold=self._threshold,
            culprits=[
                culprit
                for each in self._each.values()
                for culprit in sorted(each.culprits, key=lambda it: places[it.candidates[-1]])
            ],
            benchmarks=[each.result for each in self._each.values()],
        )


class _Leftover(NamedTuple):
    """A stretch that was not followed, and that may yet hold a step."""

    line: Line
    looks_flat: bool


class _BenchmarkBisector:
    """One benchmark's search. Its methods take the commits that may be blamed as `suspects`."""

    def __init__(self, graph: CommitGraph, benchmark: str, threshold: float) -> None:
        self.result = Searched(benchmark=benchmark, good=graph.start, bad=graph.end)
        self.culprits: list[Culprit] = []
        self._graph = graph
        self._threshold = threshold
        self._limit = math.log1p(threshold)
        self._broken: set[str] = set()

    def search(self, line: Line) -> Asking[None]:
        result = self.result
        ends = yield self._screening(line)
        if not ends.ratio:
            result.problem = ends.problem
            line = yield from self._part_that_runs(line)
            if len(line) < 2:
                result.outcome = "inconclusive" if line else "broken"
                result.doubts += [f"the range: {ends.problem}"] * len(line)
                return
            ends = yield self._screening(line)
        result.good, result.bad = line[0], line[-1]
        result.ratio, result.interval = ends.ratio, ends.interval
        explained = yield from self._explore(line, self._graph.commits)
        if not result.doubts and abs(Change.of(ends).size) >= self._limit:
            rest = Change.of(ends)
            for change in explained:
                rest = rest.minus(change)
            result.creep = (
                math.exp(rest.size) if not explained or rest.reaches(self._limit) else None
            )
        if self.culprits:
            result.outcome = "found"
        else:
            result.outcome = (
                "inconclusive" if result.doubts else "creep" if result.creep else "same"
            )

    def _screening(self, line: Line) -> Question:
        return Question("screen", line[-1], line[0], self._threshold)

    def _change_in(self, question: Question) -> Asking[Reading | None]:
        """Gives the reading if it shows the threshold. One that can't tell is noted as a doubt."""
        reading = yield question
        low, high = reading.interval or (0, math.inf)
        if not low <= 1 <= high:
            return reading if abs(Change.of(reading).size) >= self._limit else None
        if low < 1 / (1 + self._threshold) or high > 1 + self._threshold:
            why = reading.problem or f"the budget ran out at {format_interval(reading.interval)}"
            self.result.doubts.append(
                f"{short(question.against)}..{short(question.revision)}: {why}"
            )
        return None

    def _part_that_runs(self, line: Line) -> Asking[Line]:
        """Cuts off the end at which the benchmark doesn't run. Nothing is left if both are so."""
        first, last = (yield from probe(line[0])), (yield from probe(line[-1]))
        if bool(first.ratio) == bool(last.ratio):
            return line[:1] if first.ratio else []
        works, fails = (0, len(line) - 1) if first.ratio else (len(line) - 1, 0)
        while abs(works - fails) > 1:
            middle = (works + fails) // 2
            runs = (yield from probe(line[middle])).ratio
            works, fails = (middle, fails) if runs else (works, middle)
        return line[: works + 1] if first.ratio else line[works:]

    def _explore(self, line: Line, suspects: Container[str]) -> Asking[list[Change]]:
        """Searches a stretch if its ends differ, and gives the changes that it can explain."""
        explained: list[Change] = []
        if ends := (yield from self._change_in(self._screening(line))):
            leftovers = yield from self._follow(line, Change.of(ends), suspects, explained)
            for leftover in leftovers:
                explained += yield from self._explore(leftover.line, suspects)
        return explained

    def _follow(
        self, line: Line, whole: Change, suspects: Container[str], explained: list[Change]
    ) -> Asking[list[_Leftover]]:
        """Follows a change down to single commits, and gives the stretches that it passed over."""
        while (middle := self._middle(line)) is not None:
            half = math.expm1(abs(whole.size) / 2)
            reading = yield Question("split", line[middle], line[0], half)
            if reading.ratio:
                break
            self._broken.add(line[middle])
        else:
            explained += yield from self._blame(line[0], line[-1], suspects)
            return []

        first = Change.of(reading)
        parts = [(line[: middle + 1], first), (line[middle:], whole.minus(first))]
        larger, smaller = sorted(parts, key=lambda part: -abs(part[1].size))
        is_shared = smaller[1].reaches(0, _CLEAR_MARGINS)
        leftovers: list[_Leftover] = []
        for part in parts:
            stretch, change = part
            if part is larger and not smaller[1].reaches(0):  # the whole is a second measure of it
                change = min(change, whole, key=lambda it: it.margin)
            if part is smaller and not is_shared:
                leftovers.append(_Leftover(stretch, looks_flat=True))
            elif abs(change.size) >= _WORTH_FOLLOWING * self._limit:
                leftovers += yield from self._follow(stretch, change, suspects, explained)
            elif abs(change.size) + change.margin >= self._limit:
                leftovers.append(_Leftover(stretch, looks_flat=False))
        return _joined(leftovers)

    def _middle(self, line: Line) -> int | None:
        """Chooses the middle of the longest gap between the ends and the broken commits."""
        broken = [place for place, name in enumerate(line) if name in self._broken]
        gaps = list(pairwise([0, *broken, len(line) - 1]))
        if len(broken) >= _MOST_BROKEN:
            gaps = [gaps[0], gaps[-1]]
        low, high = max(gaps, key=lambda gap: gap[1] - gap[0])
        return (low + high) // 2 if high - low > 1 else None

    def _blame(self, old: str, new: str, suspects: Container[str]) -> Asking[list[Change]]:
        """Confirms a change between commits that can't be split, and finds its maker."""
        if not (reading := (yield from self._change_in(Question("measure", new, old)))):
            return []
        change, commits = Change.of(reading), self._graph.commits
        candidates = [it for it in self._graph.between(old, new) if it in suspects]
        if old in commits[new].parents:
            merged = [it for it in commits[new].parents if it != old]
            is_in_branch = self._graph.start not in suspects
            if is_in_branch and merged and candidates == [new]:
                return [change]  # it only caught up with the line that the branch then joined
            for tip in merged:
                found, cleared = yield from self._enter_branch(tip, set(candidates), change)
                if found is not None:
                    return [change] if found else []
                candidates = [it for it in candidates if it not in cleared]
        assert reading.ratio and reading.interval
        self.culprits.append(
            Culprit(
                benchmark=self.result.benchmark,
                commit=new if candidates == [new] else None,
                subject=commits[new].subject if candidates == [new] else None,
                candidates=candidates,
                ratio=reading.ratio,
                interval=reading.interval,
                job=reading.job,
                job_candidate=reading.candidate,
            )
        )
        return [change]

    def _enter_branch(
        self, tip: str, suspects: set[str], change: Change
    ) -> Asking[tuple[bool | None, set[str]]]:
        """Looks for a merge's change in a branch that it merged.

        Gives True if a commit there made it, False if it crept in there, or else None and the
        commits that are cleared.
        """
        line: Line = self._graph.branch(tip, suspects)
        if len(line) > 1 and not (yield self._screening(line)).ratio:
            line = yield from self._part_that_runs(line)
        if len(line) < 2:
            return None, set()
        known, doubts = len(self.culprits), len(self.result.doubts)
        explained = yield from self._explore(line, suspects)
        if any((it.ratio > 1) == (change.size > 0) for it in self.culprits[known:]):
            return True, set()
        if len(self.result.doubts) > doubts:
            return None, set()
        ends = Change.of((yield self._screening(line)))
        if not explained and ends.reaches(self._limit) and ends.size * change.size > 0:
            return False, set()
        return None, set(self._graph.between(line[0], line[-1]))


def _joined(leftovers: list[_Leftover]) -> list[_Leftover]:
    """Makes one stretch of neighbours that look flat, so that one comparison can clear them."""
    joined: list[_Leftover] = []
    for each in leftovers:
        last = joined[-1] if joined else None
        if last and last.looks_flat and each.looks_flat and last.line[-1] == each.line[0]:
            joined[-1] = _Leftover([*last.line, *each.line[1:]], looks_flat=True)
        else:
            joined.append(each)
    return joined
