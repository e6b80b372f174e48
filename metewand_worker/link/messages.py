"""Every message between the supervisor and a worker.

They take turns. The worker opens with `Greeting`; from then on each order gets one report, and each
report one order. A task that calls `submit` or `wait` sends that as its report, and is answered
with `RunTask` (any number of times, each with its own exchange) and at last with `Continue`.
Likewise a `Measure` in paired order is answered with `TurnTaken`, and so is each `TakeTurn`, until
`EndTurns` brings its `Measured`.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from metewand_worker.context import Context
from metewand_worker.loading.sources import FunctionRef, Sources
from metewand_worker.loading.suite import Suite
from metewand_worker.outcomes import Failure, Noise, Raised, Timing, Verdict
from metewand_worker.surroundings import Surroundings


class LinkMessage(Struct, tag=True, array_like=True, gc=False):
    pass


class Spilled(LinkMessage):
    """An encoded value that is too large to pass through the supervisor's loop."""

    path: str
    is_disposable: bool = False  # its one reader may delete it


class Threw(LinkMessage):
    raised: Raised
    in_initializer: bool = False


Value = bytes | Spilled
Outcome = Value | Threw


class ContextFields(Struct, array_like=True):
    parameters: dict[str, Any]
    problem_parameters: dict[str, Any]
    seed: int
    semantics: Any
    dataset_dir: str

    def build(self) -> Context:
        return Context(
            self.parameters, self.problem_parameters, self.seed, self.semantics, self.dataset_dir
        )


class Command(Struct, array_like=True):
    """A program that stands in for a function."""

    arguments: list[bytes]
    prepare: list[bytes]  # which may be empty
    directory: str | None
    stdin: str = "/dev/null"
    surroundings: Surroundings | None = None  # otherwise it has the worker's
    ignores_status: bool = False
    discards_stdout: bool = False


class Statement(Struct, frozen=True, tag="statement"):
    """Python code that stands in for a function."""

    setup: str
    source: str
    is_set_up_once: bool = False  # so that loops see what earlier ones have changed


class TaskCall(Struct, frozen=True, tag="task"):
    """A function that takes a task's arguments, and not the data and the context."""

    function: FunctionRef
    file: str  # the dataset's file that holds them, encoded


# Orders


class Install(LinkMessage):
    sources: Sources | None
    checkout: str
    bytecode_dir: str
    importable: list[str]  # directories that are the job's own, and no live tree
    pools: list[str]  # the names that `submit` accepts
    arguments: list[bytes] | None = None  # the `sys.argv` of a pool's worker's program
    is_local: bool = False  # that program is on this machine, so `__file__` is the user's own
    directory: str | None = None  # to work in, if not the private one


class Describe(LinkMessage):
    pass


class Load(LinkMessage):
    function: FunctionRef
    suite: Suite | None = None  # which the worker then serves until it quits


class Materialize(LinkMessage):
    function: FunctionRef
    context: ContextFields


class Measure(LinkMessage):
    function: FunctionRef | None
    command: Command | None  # if there is no function
    data: Value
    context: ContextFields
    timing_scope: str
    result_fields: dict[str, dict[str, Any]] | None
    is_evaluated: bool  # if not, nobody needs the result
    loops: int
    process_started_ns: int
    helper_pids: list[int]
    resets_first: bool = False  # which saves a `Reset` its round trip
    takes_turns: bool = False  # after its first call, in place of `loops`
    benchmark: str | None = None  # of the suite that was loaded
    weighs: bool = False  # makes one more call at the end, off the clock, for its memory
    call: Statement | TaskCall | None = None  # in place of a call of `function`
    has_data: bool = True  # if not, the function need take no arguments
    profiler: str | None = None  # py-spy's path, if its turns are to be profiled instead


class RunUntimed(LinkMessage):
    command: Command
    role: str  # what to call it if it fails


class TakeTurn(LinkMessage):
    calls: int
    copies: int = 0  # of the inputs to make at a time, if any side needs them


class EndTurns(LinkMessage):
    pass


class Reset(LinkMessage):
    pass


class Evaluate(LinkMessage):
    function: FunctionRef
    data: Value
    result: Value
    context: ContextFields
    metric_fields: dict[str, dict[str, Any]] | None


class RunTask(LinkMessage):
    function: FunctionRef
    arguments: Value  # [positional, keywords]
    directory: str | None
    depth: int
    each: bool  # call it once for each positional argument, a list of arguments
    is_shown: bool = False  # a pickled result needs its repr
    splits_output: bool = False  # or else its stderr goes to its stdout
    initializer: tuple[FunctionRef, Value] | None = None  # to call first, and keep the effects of
    followers: Sequence[bytes] = ()  # the arguments of a batch's further calls: see `result_log`


class Continue(LinkMessage):
    outcomes: list[tuple[int, Outcome]]


class Quit(LinkMessage):
    pass


# Reports


class Greeting(LinkMessage, tag="Hello"):  # a tag that daemons of every version know
    protocol: int
    version: str


class Done(LinkMessage):
    pass


class Failed(LinkMessage):
    failure: Failure
    timing: Timing  # known if only the result was at fault


class Description(LinkMessage):
    python: str
    packages: dict[str, str]


class Built(LinkMessage):
    data: Value


class Measured(LinkMessage):
    timing: Timing
    noise: Noise
    result: Value
    has_own_reset: bool = False  # otherwise a reset runs no user code
    metrics: bytes = b"{}"  # as JSON: what a suite's benchmark says of itself, or a profile


class TurnTaken(LinkMessage):
    """The first call or a turn has ended, and the measurement waits for its next."""

    turn_ns: int  # only for pacing the turns, and 0 after the first call
    has_company: bool  # threads or children, which might take a CPU while it waits
    needs_copies: bool = False  # of its inputs, and asks that its rivals get them too
    most_copies: int = 1  # that it can have ready at a time


class Evaluated(LinkMessage):
    metrics: bytes  # as JSON, which has room for any integer
    verdict: Verdict


class Child(Struct, array_like=True, gc=False):
    number: int  # unique among the children of one task
    function: FunctionRef
    arguments: Value
    pool: str | None


class Enqueue(LinkMessage):
    """Queue `children`, then answer once those numbered in `wait_for` have ended."""

    children: list[Child]
    wait_for: list[int]


class Finished(LinkMessage):
    outcome: Outcome
    left_processes: bool
    left_threads: bool = False
    calls: int = 1  # that the order came to, of which this is the last
    seconds: float = 0.0  # that they took


Order = (
    Install
    | Describe
    | Load
    | Materialize
    | Measure
    | RunUntimed
    | TakeTurn
    | EndTurns
    | Reset
    | Evaluate
    | RunTask
    | Continue
    | Quit
)
Report = (
    Greeting
    | Done
    | Failed
    | Description
    | Built
    | Measured
    | TurnTaken
    | Evaluated
    | Enqueue
    | Finished
)
