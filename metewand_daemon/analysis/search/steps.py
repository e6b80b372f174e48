"""Runs one search for each benchmark, and lets those that ask the same share a step.

A benchmark's search is a generator, which yields a `Question` and is sent its `Reading`. What it
asks depends on nothing but its readings, so stored steps bring a new machine to the same point.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Mapping
from typing import Generic, Literal, NamedTuple, TypeVar

from msgspec import Struct

# probe: does it run here?  screen: is there a change?  split: in which half?  measure: how large?
Purpose = Literal["probe", "screen", "split", "measure"]

_ANY_RATIO = 100.0  # a threshold that the fewest rounds settle


class Question(Struct, frozen=True):
    purpose: Purpose
    revision: str
    against: str
    threshold: float | None = None  # it is enough to know whether they differ by more, either way


class Reading(Struct, frozen=True, omit_defaults=True):
    """What one step found for one benchmark. Without a ratio, a side did not run."""

    job: str | None = None  # the step's run, if it could be submitted
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    problem: str | None = None  # why there is no ratio, or no interval
    candidate: str | None = None  # in that run
    data: str | None = None  # identifies the dataset that was built
    is_misfit: bool = False  # the benchmark doesn't fit a side's code, so no other try would pass


class SearchStep(Struct, frozen=True):
    question: Question
    readings: dict[str, Reading]  # by benchmark


class Change(NamedTuple):
    """A ratio and its margin as logarithms, in which changes add up."""

    size: float
    margin: float

    @classmethod
    def of(cls, reading: Reading) -> "Change":
        assert reading.ratio
        size = math.log(reading.ratio)
        if reading.interval is None:
            return cls(size, math.inf)
        return cls(size, max(abs(math.log(bound) - size) for bound in reading.interval))

    def minus(self, other: "Change") -> "Change":
        return Change(self.size - other.size, math.hypot(self.margin, other.margin))

    def reaches(self, limit: float, margins: float = 1) -> bool:
        """Whether it is as large as the limit, and so many margins away from no change."""
        return abs(self.size) >= limit and abs(self.size) > margins * self.margin

    def as_ratio(self) -> tuple[float, tuple[float, float]]:
        bounds = math.exp(self.size - self.margin), math.exp(self.size + self.margin)
        return math.exp(self.size), bounds


Answer = TypeVar("Answer")
Asking = Generator[Question, Reading, Answer]


def probe(commit: str) -> Asking[Reading]:
    """Compares a commit with itself, since a step that fails doesn't say which side is broken."""
    return (yield Question("probe", commit, commit, _ANY_RATIO))


Findings = TypeVar("Findings")


class SearchMachine(ABC, Generic[Findings]):
    """Says which step to take next, until every benchmark's search has ended."""

    def __init__(self, searches: Mapping[str, Asking[None]], steps: Iterable[SearchStep]) -> None:
        self._searches = searches
        self._known: dict[tuple[str, Purpose, str, str], Reading] = {}
        self._open: dict[str, Question] = {}
        for step in steps:
            self._remember(step)
        for name in searches:
            self._advance(name, None)

    @abstractmethod
    def findings(self) -> Findings:
        """Gives what is known so far."""

    def next_step(self) -> tuple[Question, list[str]] | None:
        """Gives a question, as strict as any of its benchmarks needs, and those benchmarks."""
        if not self._open:
            return None
        first = _topic(next(iter(self._open.values())))
        sharing = {name: it for name, it in self._open.items() if _topic(it) == first}
        return min(sharing.values(), key=lambda it: it.threshold or 0), list(sharing)

    def add(self, step: SearchStep) -> None:
        self._remember(step)
        for name, reading in step.readings.items():
            self._advance(name, reading)

    def _remember(self, step: SearchStep) -> None:
        for name, reading in step.readings.items():
            self._known[name, *_topic(step.question)] = reading

    def _advance(self, name: str, reading: Reading | None) -> None:
        search = self._searches[name]
        try:
            question = search.send(reading) if reading else next(search)
            while known := self._known.get((name, *_topic(question))):
                question = search.send(known)
            self._open[name] = question
        except StopIteration:
            self._open.pop(name, None)


def _topic(question: Question) -> tuple[Purpose, str, str]:
    return question.purpose, question.revision, question.against
