"""Which jobs may start.

- Within a pool, jobs start by priority and then by submission. Pools don't hold each other up.
- A job without a pool (a run or a command) runs alone: after every job ahead of it has ended,
  and before any job behind it starts.
- Such a job has a turn, in which the jobs that it submits follow the same two rules. Turns nest,
  and only the innermost starts jobs.
- `paused` holds all queued jobs, and `holds_tasks` those of the pools, for another daemon's sake.
  Nothing here ever holds a running job's children, and neither reaches into a job's turn.
"""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from metewand_daemon.dispatch.line import Line


class Place:
    """One try of a job, or some of an executor's calls, in the queue."""

    __slots__ = ("count", "job_id", "pool", "priority", "rank", "turn")
    turn: "Turn"  # from when it is queued

    def __init__(self, pool: str | None, priority: int) -> None:
        self.job_id: int | None = None  # a call has none
        self.count = 1  # of calls, each of which has a rank of its own, from `rank` on
        self.pool = pool
        self.priority = priority
        self.rank = (0, 0)  # lower is ahead


class Turn:
    """What has been submitted inside the job `owner`. The outermost has none, and all the rest."""

    def __init__(self, owner: Place | None, pools: Iterable[str] = ()) -> None:
        self.owner = owner
        self.is_over = False
        self.uses_pools = False
        self.lines = defaultdict[str | None, Line[Place]](Line, {name: Line() for name in pools})
        self.exclusive = self.lines[None]
        self.running: dict[Place, None] = {}

    def __iter__(self) -> Iterator[Place]:
        return heapq.merge(*self.lines.values(), key=lambda job: job.rank)

    def contains(self, other: "Turn | None") -> bool:
        """Whether `other` is this turn, or lies inside it at any depth."""
        while other and other is not self:
            other = other.owner.turn if other.owner else None
        return other is self


class JobQueue:
    def __init__(self, pools: Iterable[str]) -> None:
        self.paused = False
        self.paused_by: str | None = None
        self.holds_tasks = False
        self.running: dict[Place, None] = {}
        self.outermost = self.innermost = Turn(None, pools)
        self._turns = [self.outermost]
        self._arrivals = 0

    @property
    def has_the_machine(self) -> Place | None:
        return None if self.innermost is self.outermost else self._turns[1].owner

    @property
    def length(self) -> int:
        return sum(line.length for turn in self._turns for line in turn.lines.values())

    def remove_line(self, pool: str) -> None:
        self.outermost.lines.pop(pool, None)

    def waiting_in(self, pool: str) -> int:
        return sum(turn.lines[pool].length for turn in self._turns)

    def __iter__(self) -> Iterator[Place]:
        return itertools.chain(*reversed(self._turns))

    def add(self, job: Place, turn: Turn | None = None) -> None:
        job.turn, job.rank = turn or self.outermost, (-job.priority, self._arrivals)
        self._arrivals += job.count
        job.turn.lines[job.pool].add(job)
        job.turn.uses_pools |= job.pool is not None

    def start(self, job: Place) -> None:
        job.turn.lines[job.pool].remove(job)
        self.running[job] = job.turn.running[job] = None
        if job.pool is None:
            self.innermost = Turn(job)
            self._turns.append(self.innermost)

    def put_back(self, job: Place) -> None:
        """Queues a job again, in its old place, since its worker died before starting it."""
        self.remove(job)
        self.add_in_place_of(job, job)

    def add_in_place_of(self, job: Place, earlier: Place, skipped: int = 0) -> None:
        """Queues a job at the rank of an earlier try, or calls so many ranks behind that."""
        job.turn, job.rank = earlier.turn, (earlier.rank[0], earlier.rank[1] + skipped)
        job.turn.lines[job.pool].add_near_front(job, lambda other: other.rank < job.rank)

    def shorten(self, calls: Place, by: int) -> None:
        """Notes that some of the queued calls have left it, though not all."""
        calls.count -= by
        calls.rank = calls.rank[0], calls.rank[1] + by
        calls.turn.lines[calls.pool].length -= by

    def reprioritize(self, job: Place, priority: int) -> None:
        """Moves a queued job to where it would be if it had come with this priority."""
        self.remove(job)
        job.priority, job.rank = priority, (-priority, job.rank[1])
        self.add_in_place_of(job, job)

    def remove(self, job: Place) -> None:
        """Takes a job out. A turn keeps the machine until its owner and all inside it are out."""
        if job not in self.running:
            job.turn.lines[job.pool].remove(job)
            return
        del self.running[job], job.turn.running[job]
        while (it := self.innermost).owner and not it.running and it.owner not in self.running:
            self._turns.pop()
            self.innermost = self._turns[-1]

    def next_in(self, pool: str) -> Place | None:
        job = self.innermost.lines[pool].first()
        return job if job and not self.is_held(job) and self._admits(job) else None

    def next_with(
        self, pool: str, key: Callable[[Place], Hashable], value: Hashable
    ) -> Place | None:
        """Gives the pool's first job whose `key` is `value`, if it lacks only a worker."""
        job = self.innermost.lines[pool].first_with(key, value)
        return job if job and not self.is_held(job) and self._admits(job) else None

    def admitted(self, pool: str) -> Iterator[Place]:
        """The pool's jobs that lack only a worker, in order."""
        line = self.innermost.lines[pool] if self.next_in(pool) else ()
        return itertools.takewhile(self._admits, line)

    def has_due_tasks(self) -> bool:
        """Whether some pool's job could start, were it not for `holds_tasks`."""
        firsts = (line.first() for pool, line in self.innermost.lines.items() if pool)
        return any(job and self._admits(job) for job in firsts)

    def next_exclusive(self) -> Place | None:
        turn = self.innermost
        if not turn.exclusive.length or turn.running or turn.is_over:
            return None
        first = next(iter(turn))
        return first if first.pool is None and not self.is_paused(first) else None

    def is_paused(self, job: Place) -> bool:
        return self.paused and job.turn is self.outermost

    def is_held(self, job: Place) -> bool:
        return self.holds_tasks and job.turn is self.outermost

    def blocker_of(self, job: Place) -> Place | None:
        """A job that must end before this queued one can start, for the machine's sake."""
        turn = job.turn
        for outer, inner in itertools.pairwise(self._turns):
            if outer is turn:
                return inner.owner
        if job.pool is not None:
            alone = turn.exclusive.first()
            return alone if alone and alone.rank < job.rank else None
        first = next(itertools.chain(turn.running, turn))
        return None if first is job else first

    def _admits(self, job: Place) -> bool:
        if job.turn.is_over or self.is_paused(job):
            return False
        alone = job.turn.exclusive.first()
        return alone is None or job.rank < alone.rank
