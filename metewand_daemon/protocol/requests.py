"""Every message between a client and the daemon. docs/wire-protocol.md is their manual.

A request's docstring ends with the type of its reply's `value`.
"""

import functools
import operator
import re
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct

from metewand_daemon.protocol.jobs import (
    Event,
    JobKind,
    JobState,
    Output,
    Parcel,
    Runtime,
    Submission,
)
from metewand_worker.loading.sources import FunctionRef
from metewand_worker.outcomes import Failure, Raised
from metewand_worker.surroundings import Surroundings

INLINE_BYTES = 256 << 10  # larger values travel as parcels
CHUNK_BYTES = 2 << 20
MIN_MESSAGE_BYTES = 4 << 20  # every daemon takes this much, so clients batch up to it
OUTPUT_WINDOW = 1 << 20  # of calls' output that may be unacknowledged
MAX_WAIT_SECONDS = 1e9

Index = Annotated[int, Meta(ge=0, le=2**53)]


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=.)([A-Z])", r"_\1", name).lower()


class Message(Struct, tag=_snake_case, kw_only=True):
    pass


class Request(Message, kw_only=True, forbid_unknown_fields=True):
    id: int = 0  # the client's choice, which the reply repeats


class Hello(Request, kw_only=True):
    """Opens a session: `Welcome`."""

    protocol: int
    version: str = "unknown"


class Welcome(Struct, frozen=True, kw_only=True):
    protocol: int
    version: str
    daemon: str  # the state directory's own id
    pid: int
    state_dir: str
    pools: list[str]
    cpus: list[int]  # in the order in which lanes get them
    max_message_bytes: int
    max_snapshot_bytes: int
    refusal: str | None = None  # why this session may only `get_overview` and `stop`


class JoinTurn(Request, kw_only=True):
    """Says which jobs this client is part of: why it must not wait for jobs here, or nil."""

    inside: Annotated[str, Meta(max_length=10_000)]  # its `METEWAND_INSIDE_DAEMON`


# Content


class FindMissing(Request, kw_only=True):
    """Which of these blobs must be uploaded: a list of digests."""

    digests: Annotated[list[str], Meta(max_length=100_000)]


class PutBlobs(Request, kw_only=True):
    """Stores small blobs: a list of their digests."""

    contents: Annotated[list[bytes], Meta(max_length=300_000)]


class Upload(Request, kw_only=True):
    """Writes one chunk of a parcel: nil."""

    name: str
    offset: Index
    data: bytes


class KeepParcel(Request, kw_only=True):
    """Turns an uploaded parcel into a blob: its digest."""

    parcel: Parcel


class Download(Request, kw_only=True):
    """Reads up to `CHUNK_BYTES` of a parcel or blob: bytes."""

    name: str
    offset: Index


class Discard(Request, kw_only=True):
    """Frees the parcel of a call's answer, or an upload that no request has used: nil."""

    name: str


class RegisterRuntime(Request, kw_only=True):
    """Prepares a runtime whose sources have been stored: its name."""

    runtime: Runtime
    surroundings: Surroundings | None = None  # for calls; a job gets those of its `Submit`


# Jobs


JobGroup = Annotated[list[Submission], Meta(max_length=10_000)]


class Submit(Request, kw_only=True):
    """Queues durable jobs, all or none: their ids, once they are committed."""

    jobs: JobGroup
    more_jobs: list[Parcel] = []  # each holds an encoded `JobGroup`
    attached: bool = False  # this session is the event sink of the runs among them
    after: list[str] = []  # jobs that must succeed before any of these starts
    surroundings: Surroundings | None = None


class GetJob(Request, kw_only=True):
    """A job by id, or else this user's latest of `kinds` from `directory`: `JobInfo`."""

    job: str | None = None
    directory: str = ""
    kinds: list[JobKind] = []


class ListJobs(Request, kw_only=True):
    """The latest jobs, oldest first: a list of `JobInfo`."""

    limit: Index = 50
    states: list[JobState] = []
    before: str | None = None
    label: str | None = None
    user: str | None = None
    since: Annotated[float, Meta(ge=0)] | None = None  # submitted at most so many seconds ago


class JobRequest(Request, kw_only=True):
    job: str


class WaitJob(JobRequest, kw_only=True):
    """Replies once the job has ended, or with nil after `timeout` seconds: `JobResult`."""

    timeout: Annotated[float, Meta(ge=0, le=MAX_WAIT_SECONDS)] | None = None


class WaitJobs(Request, kw_only=True):
    """Replies once all have ended: a list of `JobResult` for the first ones, at least one."""

    jobs: list[str]


class GetRun(JobRequest):
    """What a run was given and what it settled: `RunDetails`."""


class GetSearch(JobRequest, kw_only=True):
    """What a bisection or a history was given, and how far it has got: `SearchDetails`."""

    conditions: str | None = None  # without a record of its own, the latest one that has these


class ReadEvents(JobRequest, kw_only=True):
    """Replies once there are events from `cursor` on, and acknowledges all before: `EventPage`."""

    cursor: Index = 0  # opaque, but for the first
    skipped_attempts: Index = 0  # so many attempts' events are left out at the start
    lag: Annotated[float, Meta(ge=0, le=10)] = 0  # seconds that an attached run may get ahead


class EventPage(Struct, frozen=True, kw_only=True):
    events: list[Event]
    cursor: int


class ReadAttempts(JobRequest, kw_only=True):
    """Some attempts from `position` on, in schedule order: `AttemptPage`."""

    position: Index = 0
    failed_only: bool = False


class AttemptPage(Struct, frozen=True, kw_only=True):
    records: list[bytes]  # each is JSON; none means that there are no more
    position: int


class ReadOutput(JobRequest, kw_only=True):
    """Captured output from a cursor on; with `follow`, once there is some: `OutputPage`."""

    cursor: tuple[Index, Index] = (0, 0)
    follow: bool = False


class OutputPage(Struct, frozen=True, kw_only=True):
    outputs: list[Output]  # none means that there is no more
    cursor: tuple[int, int]
    end: int | None = None  # the cursor's first number at the present end of a growing log


class GiveInput(JobRequest, kw_only=True):
    """Gives a command its stdin, or else promises that for a while: whether it is wanted."""

    input: str | None = None  # a blob
    has_begun: bool = False  # so the job fails if the promise isn't kept


class Cancel(JobRequest, kw_only=True):
    """Ends a job and its processes: `JobInfo`, once they are gone."""

    any_user: bool = False
    resumable: bool = False  # leave a run `interrupted`, not `cancelled`


class CancelJobs(Request, kw_only=True):
    """Ends these jobs at once, or with nil all of this user's: the ids of those that it ended."""

    jobs: list[str] | None
    any_user: bool = False


class SetPriority(JobRequest, kw_only=True):
    """Moves a queued job: `JobInfo`, once that is stored."""

    priority: int
    any_user: bool = False


class Resume(JobRequest, kw_only=True):
    """Queues an interrupted run again: `JobInfo`."""

    attached: bool = False
    surroundings: Surroundings | None = None


class Retry(JobRequest, kw_only=True):
    """Queues an ended job again, as a new job with these surroundings: its id."""

    surroundings: Surroundings
    variables: dict[str, str] = {}  # in place of a run's
    directory: str = ""
    after: list[str] = []
    any_user: bool = False


class Deliver(JobRequest, kw_only=True):
    """From a job's coordinator: commits an encoded `Delivery` or `SearchRecord`: nil."""

    delivery: bytes | Parcel


# Executor calls, which are jobs that live and die with their session


class OpenExecutor(Request, kw_only=True):
    """Prepares for the calls that name `executor`: how many of them can run at once."""

    executor: Annotated[int, Meta(ge=1)]
    pool: str | None = None
    max_workers: Annotated[int, Meta(ge=1)] | None = None  # without `pool`, in a pool of its own
    max_tasks_per_worker: Annotated[int, Meta(ge=1)] | None = None
    initializer: FunctionRef | None = None
    initargs: bytes | Parcel = b""


class CloseExecutor(Request, kw_only=True):
    """Fails the executor's remaining calls: nil, once its own workers have exited."""

    executor: int


class AcknowledgeOutput(Request, kw_only=True):
    """Says that `size` more bytes of `CallOutput` have been dealt with: nil."""

    size: Index


class Call(Struct, array_like=True, gc=False):
    number: int
    runtime: str
    function: FunctionRef
    arguments: bytes | Parcel
    pool: str
    each: bool = False  # call it once for each positional argument, a list of arguments
    executor: int = 0  # an open one, which then decides the pool


class Calls(Request, kw_only=True):
    """Queues calls. In place of a reply, `Answers` come as the calls end."""

    calls: Annotated[list[Call], Meta(max_length=10_000)]


class Withdraw(Request, kw_only=True):
    """Takes back those of the calls that haven't started: a list of their numbers."""

    numbers: list[int]
    spares_starting: bool = False  # the first ones stay, if a worker is starting for them


class IsRunning(Request, kw_only=True):
    """Whether a worker has the call now: a bool."""

    number: int


class Answer(Struct, array_like=True, gc=False):
    number: int
    value: bytes | Parcel | None = None
    raised: Raised | None = None
    failure: Failure | None = None
    output: bytes = b""


# The daemon


class GetOverview(Request, kw_only=True):
    """`Overview`, or nil if its version is still `known_version`."""

    known_version: int = -1


class SetPaused(Request, kw_only=True):
    """Holds or releases queued jobs: nil."""

    paused: bool


class Clean(Request, kw_only=True):
    """Deletes jobs that ended at least `older_than` seconds ago: `Cleaned`."""

    older_than: float
    any_user: bool = False
    from_a_job: bool = False  # whose turn at the machine it then uses
    dry_run: bool = False  # only say what would go


class Cleaned(Struct, frozen=True, kw_only=True):
    jobs: int
    freed_bytes: int


class GetStoreSize(Request):
    """What the stored jobs and their content take on disk: a number of bytes."""


class Stop(Request, kw_only=True, omit_defaults=True):  # which every version must understand
    """Stops the daemon in an orderly way. In place of a reply, the connection closes."""

    only_if_idle: bool = False  # and if it was started on demand; or else an error
    any_user: bool = False  # even if that interrupts another user's job


_REQUESTS = [*Request.__subclasses__(), *JobRequest.__subclasses__()]
AnyRequest: Any = functools.reduce(operator.or_, (it for it in _REQUESTS if it is not JobRequest))


# From the daemon


class Reply(Message, kw_only=True):
    id: int
    value: Raw  # any MessagePack value, left for the requester to decode


class Error(Message, kw_only=True):
    id: int  # 0 if the request's own could not be read, or if the whole session has ended
    code: str
    message: str


class Answers(Message, kw_only=True):
    answers: list[Answer]


class CallOutput(Message, kw_only=True):
    """What a call of an open executor has just written."""

    stream: int  # 1 for stdout, 2 for stderr
    data: bytes


class CallsHeld(Message, kw_only=True):
    """Says once why an open executor's calls have not started for two seconds."""

    waiting_for: str


class Ping(Message):
    """Finds out whether a client is still there. It needs no answer."""


AnyResponse = Reply | Error | Answers | CallOutput | CallsHeld | Ping
