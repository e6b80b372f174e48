"""The things that `pools.py` moves about, and the instructions that it gives."""

import math
from collections import OrderedDict, deque
from collections.abc import Hashable
from typing import Any, Literal

from msgspec import Struct

from metewand_daemon.dispatch.line import Line
from metewand_daemon.dispatch.queue import Place
from metewand_worker.outcomes import Failure


class PoolSettings(Struct, frozen=True):
    size: int
    queue: int | None = None  # None is unbounded; a bounded one falls back to the caller
    refuses_to_nest: bool = False
    reuses_across_programs: bool = False
    idle_seconds: float = math.inf  # after which a worker retires


class Pool:
    def __init__(self, name: str, settings: PoolSettings) -> None:
        self.name = name
        self.settings = settings
        self.size = settings.size  # or less, while the system refuses more processes
        self.workers: set[PoolWorker] = set()  # from the order to start one until it is gone
        self.idle: list[PoolWorker] = []  # longest idle first
        self.children: Line[Task] = Line()
        self.completed = self.reclaimed = self.fallbacks = self.refused_to_nest = 0
        self.last_warning: float | None = None

    @property
    def is_full(self) -> bool:
        return self.settings.queue is not None and self.children.length >= self.settings.queue


class PoolWorker:
    def __init__(self, pool: Pool | None, runtime: Hashable, now: float = 0.0) -> None:
        self.pool = pool  # None for a guest: a lane's implementation process
        self.runtime = runtime
        self.state: Literal["starting", "idle", "busy", "stopping"] = "starting"
        self.stack: list[Task] = []  # each descends from the one before it
        self.job: TaskJob | None = None
        self.started_at = self.idle_since = now
        self.priority = 0  # of its last task
        self.start_cost: float | None = None  # the time until its first task ended, with imports
        self.slice_ends = 0.0


class TaskJob(Place):
    """A tree of tasks, which succeeds or fails as one."""

    __slots__ = ("failed_starts", "failure", "is_over", "outcome", "root", "runtime", "workers")
    pool: str

    def __init__(self, pool: str, priority: int, runtime: Hashable, name: str, payload: Any):
        super().__init__(pool, priority)
        self.runtime = runtime
        self.root: Task | None = Task(self, None, 0, pool, name, payload)
        self.workers: list[PoolWorker] = []  # that hold its tasks, or processes that they left
        self.is_over = False  # though it ends only once `workers` is empty
        self.failed_starts = 0  # of workers that it was first in line for
        self.outcome: Any = None
        self.failure: Failure | None = None

    def batch_size(self) -> int:
        """Says how many of its `count` calls a worker should get at once."""
        return 1

    def split(self, count: int) -> "TaskJob":
        """Gives up its first calls, as a job of their own."""
        raise NotImplementedError


class Task:
    __slots__ = (
        "depth",
        "family",
        "job",
        "name",
        "number",
        "parent",
        "payload",
        "pool",
        "priority",
    )
    count = 1

    def __init__(
        self, job: TaskJob, parent: "Task | None", number: int, pool: str, name: str, payload: Any
    ) -> None:
        self.job = job
        self.parent = parent
        self.number = number
        self.pool = pool
        self.name = name
        self.payload = payload
        self.priority = job.priority
        self.depth: int = parent.depth + 1 if parent else 0
        self.family: Family | None = None


class Family:
    """The children of a running task."""

    __slots__ = ("awaited", "is_blocked", "outcomes", "queued", "running", "unplaced", "worker")

    def __init__(self, worker: PoolWorker) -> None:
        self.worker = worker
        self.unplaced: deque[Task] = deque()  # just submitted
        self.queued: OrderedDict[int, Task] = OrderedDict()
        self.running: dict[int, Task] = {}
        self.outcomes: dict[int, Any] = {}  # not yet handed to the parent
        self.awaited: set[int] = set()  # and not yet ended
        self.is_blocked = False  # the parent is inside `submit` or `wait`


class ChildSpec(Struct, frozen=True):
    number: int
    pool: str | None  # None is the parent's
    name: str
    payload: Any


class StartWorker(Struct, frozen=True):
    worker: PoolWorker


class StopWorker(Struct, frozen=True):
    worker: PoolWorker
    is_idle: bool = False  # so it can be asked to exit


class Wake(Struct, frozen=True):
    """Call `woken` at this time, and not at any that was asked for before."""

    at: float


class StartTask(Struct, frozen=True):
    worker: PoolWorker
    task: Task


class ResumeTask(Struct, frozen=True):
    worker: PoolWorker
    outcomes: list[tuple[int, Any]]


class PutBack(Struct, frozen=True):
    """The job was sent to a worker that died without starting it, and is queued again."""

    job: TaskJob


class EndJob(Struct, frozen=True):
    """None of the job's work runs any more. It has an `outcome` or a `failure`."""

    job: TaskJob


class WarnOfSaturation(Struct, frozen=True):
    pool: Pool


Instruction = (
    StartWorker | StopWorker | StartTask | ResumeTask | PutBack | EndJob | WarnOfSaturation | Wake
)
