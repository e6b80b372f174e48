"""A job as `jobs.py` knows it, the events that it takes, and the instructions that it gives."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from metewand_daemon.dispatch.queue import Place, Turn
from metewand_daemon.protocol.captures import KeptOutput
from metewand_daemon.protocol.jobs import RESUMABLE, JobKind, JobState, Parcel
from metewand_worker.outcomes import Failure, Raised

State = Literal["new", "blocked", "queued", "running", "remote", "finishing", "ended"]

MOVES: dict[State, set[State]] = {
    "new": {"blocked", "queued", "finishing"},
    "blocked": {"queued", "finishing"},
    "queued": {"running", "finishing"},
    "running": {"queued", "remote", "finishing"},
    "remote": {"finishing"},
    "finishing": {"ended"},
    "ended": set(),
}


class Ending(Struct, frozen=True):
    """How a job ended, as it is stored."""

    state: JobState
    failure: Failure | None = None
    value: bytes | Parcel | None = None
    raised: Raised | None = None
    exit_status: int | None = None
    outputs: list[KeptOutput] = []
    cut_off_a_batch: bool = False
    resumes_at_start: bool = False


def interruption(job: int, kind: str, attached: bool, retries_left: int, cause: str) -> Ending:
    """Ends a job that was cut off.

    Runs, searches and tasks with retries go on later, unless `attached` to a client or a turn.
    """
    goes_on = not attached and (retries_left > 0 or kind in RESUMABLE)
    if goes_on:
        cause += " The job goes on when the daemon is back."
    elif kind in RESUMABLE:
        cause += f" `metewand resume {job}` continues the {'run' if kind == 'run' else 'search'}."
    return Ending("interrupted", Failure("interrupted", cause), resumes_at_start=goes_on)


class TrackedJob:
    """What the rules know of a job. Only `Jobs` changes it."""

    __slots__ = (
        *("abortion", "ending", "id", "is_attached", "kind", "place", "priority", "retries"),
        *("state", "step_of", "turn"),
    )
    place: Place  # from when it is first queued

    def __init__(
        self, id: int, kind: JobKind, priority: int, retries: int, is_attached: bool
    ) -> None:
        self.id = id
        self.kind = kind
        self.priority = priority
        self.retries = retries  # that are left
        self.is_attached = is_attached  # it ends with its client's session
        self.turn: Turn | None = None  # that it was submitted inside, unless the outermost
        self.step_of: int | None = None  # the search that submitted it
        self.state: State = "new"
        self.abortion: Ending | None = None
        self.ending: Ending | None = None

    @property
    def is_cut_off_by_a_stop(self) -> bool:
        return self.is_attached or bool(self.turn) or self.state in ("running", "remote")

    def new_place(self) -> Place:
        """Makes the queue's entry for one try of the job."""
        raise NotImplementedError


def ended_job(id: int, kind: JobKind, ending: Ending) -> TrackedJob:
    """Stands for a prerequisite that only the store still knows."""
    job = TrackedJob(id, kind, 0, 0, False)
    job.state, job.ending = "ended", ending
    return job


class JobEvent(Struct, frozen=True, gc=False):
    """Something that has happened to a job."""

    job: TrackedJob


class Submitted(JobEvent, frozen=True):
    """It is in the store, new or resumed. It starts once the jobs `after` have succeeded."""

    after: Sequence[TrackedJob] = ()
    turn: Turn | None = None


class Reprioritized(JobEvent, frozen=True):
    """It has another priority, unless it has started meanwhile."""

    priority: int


class Started(JobEvent, frozen=True):
    """A worker has taken it from the queue, or the machine is free for it."""


class WorkerDiedFirst(JobEvent, frozen=True):
    """Its worker died before beginning it, and the pool has given it its place back."""


class WentRemote(JobEvent, frozen=True):
    """It needs this machine no longer."""


class Aborted(JobEvent, frozen=True):
    """It was cancelled or interrupted, or passed its time limit."""

    ending: Ending


class Stopped(JobEvent, frozen=True):
    """None of its processes runs any more."""

    ending: Ending


class Committed(JobEvent, frozen=True):
    """Its end is on disk."""


class CommitFailed(JobEvent, frozen=True):
    failure: Failure


class Paused(Struct, frozen=True):
    is_paused: bool
    by: str | None = None


class Closed(Struct, frozen=True):
    """The daemon is stopping."""

    cause: str = "The daemon was stopped."


class Instruction(Struct, frozen=True, gc=False):
    """Something to do for a job."""

    job: TrackedJob


class Begin(Instruction, frozen=True):
    """Do its work. Answer with `Stopped`."""


class Kill(Instruction, frozen=True):
    """End its processes, which brings on its `Stopped`."""


class EndCalls(Instruction, frozen=True):
    """Fail these executor calls, which were made inside its turn."""

    calls: list[Place]
    failure: Failure


class RecordRequeued(Instruction, frozen=True):
    outputs: list[KeptOutput]


class RecordEnd(Instruction, frozen=True):
    """Answer with `Committed` or `CommitFailed`."""

    ending: Ending


class AnnounceEnd(Instruction, frozen=True):
    """Tell those who wait for it."""
