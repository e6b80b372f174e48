"""Which jobs may start.

- Within a pool, jobs start by priority and then by submission. Pools don't hold each other up.
- A job without a pool (a run or a command) runs alone: after every job ahead of it has ended,
  and before any job behind it starts.
- `paused` holds all queued jobs, and `holds_tasks` those of the pools, for another daemon's sake.
  Nothing here ever holds a running job's children.
"""

import heapq
import itertools
from collections.abc import Iterable, Iterator

from metewand_daemon.dispatch.line import Line


class Place:
    """One try of a job, or an executor's call, in the queue."""

    __slots__ = ("job_id", "pool", "priority", "rank")

    def __init__(self, pool: str | None, priority: int) -> None:
        self.job_id: int | None = None  # a call has none
        self.pool = pool
        self.priority = priority
        self.rank = (0, 0)  # lower is ahead


class JobQueue:
    def __init__(self, pools: Iterable[str]) -> None:
        self.paused = False
        self.holds_tasks = False
        self.running: dict[Place, None] = {}
        self.has_the_machine: Place | None = None
        self._exclusive: Line[Place] = Line()
        self._lines: dict[str | None, Line[Place]] = {name: Line() for name in pools}
        self._lines[None] = self._exclusive
        self._arrivals = itertools.count()

    @property
    def length(self) -> int:
        return sum(line.length for line in self._lines.values())

    def waiting_in(self, pool: str) -> int:
        return self._lines[pool].length

    def __iter__(self) -> Iterator[Place]:
        return heapq.merge(*self._lines.values(), key=lambda job: job.rank)

    def add(self, job: Place) -> None:
        job.rank = (-job.priority, next(self._arrivals))
        self._lines[job.pool].add(job)

    def start(self, job: Place) -> None:
        self._lines[job.pool].remove(job)
        self.running[job] = None
        if job.pool is None:
            self.has_the_machine = job

    def put_back(self, job: Place) -> None:
        """Queues a job again, in its old place, since its worker died before starting it."""
        self.remove(job)
        self.add_in_place_of(job, job)

    def add_in_place_of(self, job: Place, earlier: Place) -> None:
        """Queues a job at the rank of an earlier try."""
        job.rank = earlier.rank
        self._lines[job.pool].add_near_front(job, lambda other: other.rank < job.rank)

    def reprioritize(self, job: Place, priority: int) -> None:
        """Moves a queued job to where it would be if it had come with this priority."""
        self.remove(job)
        job.priority, job.rank = priority, (-priority, job.rank[1])
        self.add_in_place_of(job, job)

    def remove(self, job: Place) -> None:
        if job not in self.running:
            self._lines[job.pool].remove(job)
            return
        del self.running[job]
        if job is self.has_the_machine:
            self.has_the_machine = None

    def next_in(self, pool: str) -> Place | None:
        job = self._lines[pool].first()
        return job if job and not self.holds_tasks and self._admits(job) else None

    def admitted(self, pool: str) -> Iterator[Place]:
        """The pool's jobs that lack only a worker, in order."""
        return itertools.takewhile(self._admits, () if self.holds_tasks else self._lines[pool])

    def has_due_tasks(self) -> bool:
        """Whether some pool's job could start, were it not for `holds_tasks`."""
        firsts = (line.first() for pool, line in self._lines.items() if pool)
        return any(job and self._admits(job) for job in firsts)

    def next_exclusive(self) -> Place | None:
        if not self._exclusive.length or self.paused or self.running:
            return None
        first = next(iter(self))
        return first if first.pool is None else None

    def blocker_of(self, job: Place) -> Place | None:
        """A job that must end before this queued one can start, for the machine's sake."""
        if self.has_the_machine:
            return self.has_the_machine
        if job.pool is not None:
            alone = self._exclusive.first()
            return alone if alone and alone.rank < job.rank else None
        first = next(itertools.chain(self.running, self))
        return None if first is job else first

    def _admits(self, job: Place) -> bool:
        if self.paused or self.has_the_machine:
            return False
        alone = self._exclusive.first()
        return alone is None or job.rank < alone.rank
