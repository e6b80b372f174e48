"""What a job is made of, and what is known about it."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from metewand_daemon.protocol.records import Block, Status
from metewand_worker.link.messages import Statement, TaskCall
from metewand_worker.loading.sources import File, FunctionRef, Sources
from metewand_worker.loading.suite import Suite
from metewand_worker.outcomes import Failure, Raised

SearchKind = Literal["bisect", "history"]
JobKind = Literal["run", "check", "profile", "task", "exec", "bisect", "history"]
JobState = Literal["queued", "running", "succeeded", "failed", "cancelled", "interrupted"]
Stream = Literal["stdout", "stderr", "both"]

ENDED: frozenset[JobState] = frozenset({"succeeded", "failed", "cancelled", "interrupted"})
SEARCHES: tuple[JobKind, ...] = ("bisect", "history")
RESUMABLE: tuple[JobKind, ...] = ("run", *SEARCHES)
FINDABLE: tuple[JobKind, ...] = (*RESUMABLE, "task", "exec")  # as "the latest job"


class Parcel(Struct, frozen=True, kw_only=True):
    """A value too large for one message, which is uploaded or downloaded by name."""

    name: str
    size: int


class Runtime(Struct, frozen=True, kw_only=True):
    """Where tasks run. Tasks whose runtimes differ only in `directory` share warm workers."""

    python: str | None = None  # None is the daemon's own
    variables: dict[str, str] = {}
    directory: str | None = None  # None is the worker's private directory
    sources: Sources | None = None
    packages: str = ""  # any token that changes with the installed packages
    arguments: list[bytes] = []  # the `sys.argv` for tasks that are queued again by `retry`
    options: list[str] = []  # for the interpreter, such as "-O"


class TaskSpec(Struct, frozen=True, kw_only=True, tag="task"):
    runtime: str  # as `register_runtime` returned it
    function: FunctionRef
    arguments: bytes | Parcel  # the encoded value [positional, keywords]
    pool: str = "default"
    timeout: float | None = None
    retries: int = 0
    needs_variables: list[str] = []  # the names that its surroundings must have


class ExecSpec(Struct, frozen=True, kw_only=True, tag="exec"):
    command: list[str]
    directory: str | None = None
    variables: dict[str, str] = {}
    timeout: float | None = None
    exact_command: list[bytes] = []  # what is run, if some of the words aren't UTF-8
    input: str | None = None  # the digest of its stdin
    awaits_input: bool = False  # from `give_input`
    input_has_begun: bool = False  # which `give_input` notes, for a restart and for `retry`
    merge_output: bool = False  # stdout and stderr share a pipe, which keeps their order
    needs_variables: list[str] = []  # the names that its surroundings must have


class Code(Struct, frozen=True, kw_only=True):
    function: FunctionRef | None  # None for an implementation that is a command
    sources: Sources
    base: str = "/"  # the manifest's directory, which a command's relative paths start from
    snapshot: str | None = None  # which of the run's `snapshots` stands in for `sources`
    call: Statement | TaskCall | None = None  # what to measure in place of `function`
    benchmark: tuple[int, str] | None = None  # its place in `RunSpec.suites`, and its name there


class Project(Struct, frozen=True, kw_only=True):
    """What uv builds a locked environment from."""

    files: dict[str, File]  # by relative path
    directory: str  # of the project, among them


class Interpreter(Struct, frozen=True, kw_only=True):
    python: str | None = None  # None is the daemon's own; with a project, any request to uv
    is_named: bool = False  # by the manifest, so that it holds on other machines too
    project: Project | None = None
    needs_msgspec: str | None = None  # if it has none, the suffix of its extension modules


class BuiltDataset(Struct, frozen=True, kw_only=True):
    data: str  # the digest of the encoded value
    files: dict[str, File]


class Gate(Struct, frozen=True, kw_only=True):
    """Each implementation NAME has a twin NAME@revision, which is its baseline."""

    revision: str
    commit: str
    threshold: float | None = None  # the slowdown that fails the run's command, as a share
    memory_threshold: float | None = None  # likewise, the growth in memory
    is_two_sided: bool = False  # `auto` also finds out whether a speed-up is beyond the threshold
    added: list[str] = []  # the implementations that the revision doesn't have


class GitCommit(Struct, frozen=True, kw_only=True):
    id: str
    is_dirty: bool = False  # the working tree was measured, and had changes


class Cluster(Struct, frozen=True, kw_only=True):
    address: str  # of a Dask scheduler
    variables: dict[str, str] = {}  # Dask's settings, for the coordinator


class Part(Struct, frozen=True, kw_only=True):
    """Some blocks or rounds of a run that has been set up already."""

    blocks: list[Block]
    datasets: dict[str, BuiltDataset]
    loops: dict[str, int] = {}
    rounds: dict[int, list[str]] = {}  # the slots of each


class CommandLine(Struct, frozen=True, kw_only=True):
    """A command's exact words, which need not be text, in place of those in its manifest."""

    words: list[bytes]
    prepare: list[bytes] = []
    stdin: str | None = None  # one of the dataset's files
    setup: list[bytes] = []  # this and the next run once, for all the commands that share both
    cleanup: list[bytes] = []
    ignores_status: bool = False
    discards_stdout: bool = False


class RunSpec(Struct, frozen=True, kw_only=True, tag="run"):
    """A manifest, with everything from the submitter's machine that it refers to."""

    manifest: bytes  # as `encode_manifest` writes it
    experiments: list[str] = []
    check_only: bool = False  # load each function and run the reference cases; measure nothing
    generators: dict[str, Code] = {}  # by dataset
    implementations: dict[str, Code] = {}
    suites: list[Suite] = []
    evaluators: dict[str, Code] = {}  # by problem
    dataset_files: dict[str, dict[str, File]] = {}  # by dataset, then by path in `dataset_dir`
    interpreters: dict[str, Interpreter] = {}  # by environment
    variables: dict[str, str] = {}
    command_directory: str | None = None  # where its work runs, if not in a private directory
    command_lines: dict[str, CommandLine] = {}  # by implementation
    needs_surroundings: bool = False  # its work gets its submitter's whole ones
    needs_variables: list[str] = []  # those of its submitter's that its workers get
    budget: float | None = None  # the most seconds for all its `auto` experiments together
    commit: GitCommit | None = None  # of the code that is measured, which a gate's twins are not
    gate: Gate | None = None
    cluster: Cluster | None = None
    part: Part | None = None
    profile_of: int | None = None  # the run that this one profiles, in place of measuring
    snapshots: dict[str, Sources] = {}  # by side, each for all the benchmarks of a suite

    def sources_of(self, code: Code) -> Sources:
        return self.snapshots.get(code.snapshot or "", code.sources)


class SearchSpec(Struct, frozen=True, kw_only=True, tag="search"):
    """A bisection or a history. Only its coordinator reads the assignment."""

    kind: SearchKind
    title: str
    python: str  # the submitter's, which runs the coordinator
    directory: str  # in the repository
    assignment: str  # a blob
    files: list[str]  # the blobs that the assignment refers to
    needs_variables: list[str] = []  # those of its submitter's that its steps get


JobSpec = TaskSpec | ExecSpec | RunSpec | SearchSpec


class Submission(Struct, frozen=True, kw_only=True):
    spec: JobSpec
    key: str | None = None  # submissions with one key are one job
    priority: int = 0
    label: str | None = None
    directory: str = ""  # where it was submitted from, for finding "the latest job from here"


class Progress(Struct, frozen=True, kw_only=True):
    total: int
    finished: int
    failed: int
    until_sure: bool = False  # so that, before its end, `total` is only the least it can be


class JobInfo(Struct, frozen=True, kw_only=True):
    job: str
    kind: JobKind
    state: JobState
    title: str  # the benchmark's name, the function or the command line
    label: str | None
    user: str
    directory: str
    priority: int
    pool: str | None
    submitted_at: float
    started_at: float | None
    finished_at: float | None
    failure: Failure | None
    exit_status: int | None  # of an `exec`; negative for a signal
    progress: Progress | None  # of a run, in measured slots
    waiting_for: str | None = None
    place: int | None = None  # in line, from 1; only in listings, since it takes counting


class JobResult(Struct, frozen=True, kw_only=True):
    info: JobInfo
    value: bytes | Parcel | None = None  # what a task returned, encoded
    raised: Raised | None = None


class Installed(Struct, frozen=True, kw_only=True):
    """What an environment's interpreter said of itself."""

    path: str
    python: str
    packages: dict[str, str]


class RunSetup(Struct, frozen=True, kw_only=True):
    """What a run settles once, before scheduling, and keeps when it resumes."""

    environments: dict[str, Installed]
    datasets: dict[str, BuiltDataset]  # by dataset configuration
    loops: dict[str, int] = {}  # calibrated, by candidate


class RunDetails(Struct, frozen=True, kw_only=True):
    spec: RunSpec
    setup: RunSetup | None
    profile: str | None = None  # the last job that profiled it to the end


class SearchRecord(Struct, frozen=True):
    """How far a search has got, as its coordinator encodes that."""

    conditions: str | None  # histories with equal ones may use each other's steps
    steps: bytes
    findings: bytes
    activity: str | None = None  # the step that is next; not stored


class SearchDetails(Struct, frozen=True, kw_only=True):
    spec: SearchSpec
    record: SearchRecord | None


class Event(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A step in a job's life. An attempt's events say which slot, and then how it went."""

    event: Literal["attempt_started", "attempt_finished", "job_finished"]
    slot: str | None = None
    position: int | None = None  # in the run's schedule
    experiment: str | None = None
    implementation: str | None = None
    status: Status | None = None
    failure_code: str | None = None
    state: JobState | None = None


class Output(Struct, frozen=True, kw_only=True):
    source: str  # what wrote it, such as one attempt of a run
    slot: str | None
    data: bytes
    stream: Stream | None = None  # None is both, of which the middle may be left out


class Delivery(Struct, frozen=True, kw_only=True):
    """Whole blocks or rounds that another machine measured, in its order."""

    positions: list[int]
    records: list[bytes]
    outputs: list[Output]
    more: int | None = None  # how many attempts should follow, if the plan can't say


def blobs_of(holder: object) -> Iterator[str]:
    """The digests of the content that a record refers to."""
    match holder:
        case Parcel(name=name):
            yield name
        case TaskSpec(arguments=arguments):
            yield from blobs_of(arguments)
        case ExecSpec(input=str(digest)):
            yield digest
        case SearchSpec():
            yield from (holder.assignment, *holder.files)
        case Runtime(sources=sources) if sources:
            yield from (file.digest for file in sources.files.values())
        case RunSpec():
            for codes in (holder.generators, holder.implementations, holder.evaluators):
                for code in codes.values():
                    yield from (file.digest for file in code.sources.files.values())
            for sources in holder.snapshots.values():
                yield from (file.digest for file in sources.files.values())
            projects = (each.project for each in holder.interpreters.values())
            for files in (*holder.dataset_files.values(), *(it.files for it in projects if it)):
                yield from (file.digest for file in files.values())
            yield from blobs_of(holder.part)
        case RunSetup() | Part():
            for dataset in holder.datasets.values():
                yield dataset.data
                yield from (file.digest for file in dataset.files.values())
