"""Measures each benchmark at some revisions, against one common revision, and finds its steps."""

import math
from bisect import insort
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from statistics import NormalDist

from metewand_daemon.analysis.estimate import ERROR_RATE
from metewand_daemon.analysis.search.findings import Culprit, History, HistoryPoint, Timeline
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
from metewand_daemon.analysis.search.wording import tag_or_short

_ITSELF = Reading(ratio=1.0, interval=(1.0, 1.0))


class Historian(SearchMachine[History]):
    """A benchmark's common revision is the one of the `steps` so far, even outside the range.

    Without any, it is the oldest revision, or the newest if the benchmark doesn't run there.
    """

    def __init__(
        self,
        graph: CommitGraph,
        revisions: Sequence[str],
        benchmarks: Iterable[str],
        threshold: float,
        steps: Sequence[SearchStep],
    ) -> None:
        self._graph, self._revisions, self._threshold = graph, revisions, threshold
        self._common = {
            name: step.question.against
            for step in steps
            for name, reading in step.readings.items()
            if step.question.purpose == "measure" and reading.ratio
        }
        self._readings: dict[str, dict[str, Reading]] = {name: {} for name in benchmarks}
        super().__init__({name: self._search(name) for name in self._readings}, steps)

    def findings(self) -> History:
        return History(
            threshold=self._threshold,
            revisions=list(self._revisions),
            commits={it: self._graph.commits[it] for it in self._revisions},
            series=[self._timeline(name) for name in self._readings],
            steps=[step for name in self._readings for step in self._steps(name)],
        )

    def _search(self, name: str) -> Asking[None]:
        readings, oldest, newest = self._readings[name], self._revisions[0], self._revisions[-1]
        if name not in self._common and (yield Question("measure", newest, oldest)).ratio:
            self._common[name] = oldest
        for end in newest, oldest:
            if name not in self._common:
                readings[end] = yield from probe(end)
                if readings[end].ratio:
                    self._common[name] = end
        if common := self._common.get(name):
            for revision in _coarse_to_fine(self._revisions):
                question = Question("measure", revision, common)
                readings[revision] = _ITSELF if revision == common else (yield question)

    def _in_order(self, name: str) -> list[tuple[str, Reading]]:
        readings = self._readings[name]
        return [(it, readings[it]) for it in self._revisions if it in readings]

    def _timeline(self, name: str) -> Timeline:
        readings = self._in_order(name)
        return Timeline(
            benchmark=name,
            against=self._common.get(name),
            points=[HistoryPoint(commit, it.ratio, it.interval) for commit, it in readings],
            problem=next((it.problem for _, it in reversed(readings) if not it.interval), None),
        )

    def _steps(self, name: str) -> Iterator[Culprit]:
        """Finds neighbours that differ by the threshold, and by more than chance would allow.

        A series' pairs share the error rate, so a long one has no more false steps than a short.
        """
        points = [(commit, Change.of(it)) for commit, it in self._in_order(name) if it.ratio]
        quantile = NormalDist().inv_cdf
        margins = quantile(ERROR_RATE / 2 / max(len(points) - 1, 1)) / quantile(ERROR_RATE / 2)
        for (old, before), (new, after) in pairwise(points):
            if (change := after.minus(before)).reaches(math.log1p(self._threshold), margins):
                commit = self._graph.commits[new]
                is_known = old in commit.parents
                ratio, interval = change.as_ratio()
                yield Culprit(
                    benchmark=name,
                    commit=new if is_known else None,
                    subject=commit.subject if is_known else None,
                    candidates=[new] if is_known else self._graph.between(old, new),
                    ratio=ratio,
                    interval=interval,
                    range="..".join(tag_or_short(self._graph.commits, it) for it in (old, new)),
                )


def spread_over(line: Sequence[str], count: int, measured: Collection[str]) -> list[str]:
    """Chooses `count` commits of a line, its ends among them, as evenly as it can.

    It prefers those that have been measured, or each new commit would move them all.
    """
    last = len(line) - 1
    if count > last:
        return list(line)
    spacing = last / (count - 1)
    known = [0, *(place for place in range(1, last) if line[place] in measured), last]
    chosen = [0]
    for low, high in pairwise(known):
        parts = round((high - low) / spacing) if high - low >= 2 * spacing else 1
        chosen += (low + (high - low) * part // parts for part in range(1, parts + 1))
    while len(chosen) < count:
        low, high = max(pairwise(chosen), key=lambda gap: gap[1] - gap[0])
        insort(chosen, (low + high) // 2)
    while len(chosen) > count:
        del chosen[min(range(1, len(chosen) - 1), key=lambda it: chosen[it + 1] - chosen[it - 1])]
    return [line[place] for place in chosen]


def _coarse_to_fine(revisions: Sequence[str]) -> Iterator[str]:
    """Gives the ends and then ever more middles, so that an unfinished history shows its shape."""
    yield from (revisions[0], revisions[-1])
    gaps = deque([(0, len(revisions) - 1)])
    while gaps:
        low, high = gaps.popleft()
        if high - low > 1:
            yield revisions[middle := (low + high) // 2]
            gaps += (low, middle), (middle, high)
