"""The types that hold a manifest, with its defaults filled in.

These types are the one statement of the manifest's keys: the reader's checks of shape and the
JSON Schema for editors are both derived from them.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from metewand_daemon.planning.limits import MAX_SAFE_INTEGER
from metewand_daemon.protocol.records import RunOrder
from metewand_worker.outcomes import Verdict

DEFAULT_ENVIRONMENT = "default"
DEFAULT_EXECUTION_POLICY = "default"
DEFAULT_OBSERVATION_POLICY = "final"
DEFAULT_PRECISION = "2%"

TimingScope = Literal["prepare_and_execute", "execute_only", "cold_end_to_end"]

Count = Annotated[int, Meta(ge=0, le=MAX_SAFE_INTEGER)]
Positive = Annotated[int, Meta(ge=1, le=MAX_SAFE_INTEGER)]
NonEmpty = Meta(min_length=1)

# A format names a small language of its own, which `declarations.py` reads into a normal form.
Name = Annotated[str, Meta(extra={"format": "name"})]
FieldName = Annotated[str, Meta(extra={"format": "field-name"})]  # user code sees it as written
Function = Annotated[str, Meta(extra={"format": "function"})]
FilePath = Annotated[str, Meta(extra={"format": "path"})]
Duration = Annotated[str, Meta(extra={"format": "duration"})]
Size = Annotated[str, Meta(extra={"format": "size"})]
VariableName = Annotated[str, Meta(extra={"format": "variable-name"})]
VariableValue = Annotated[str, Meta(extra={"format": "variable-value"})]
Word = Annotated[str, Meta(extra={"format": "word"})]
Percent = Annotated[str, Meta(extra={"format": "percent"})]
CountOrAuto = Annotated[int | Literal["auto"], Meta(extra={"format": "count-or-auto"})]
Field = Annotated[dict[str, Any], Meta(extra={"format": "field"})]  # a schema, and `optional`
Parameter = Annotated[dict[str, Any], Meta(extra={"format": "parameter"})]  # `default`, `grid` too
Override = Annotated[dict[str, Any], Meta(extra={"format": "override"})]  # `value` or `grid`


class Entry(Struct, frozen=True, rename="kebab", forbid_unknown_fields=True):
    pass


class Dataset(Entry, frozen=True, kw_only=True):
    """Input data: what a function generates, files, or both."""

    function: Function | None = None
    parameters: dict[FieldName, Parameter] = {}
    sources: list[FilePath] = []
    environment: Name = DEFAULT_ENVIRONMENT
    files: list[FilePath] = []


class Implementation(Entry, frozen=True, kw_only=True):
    """A function, a class or a command to measure."""

    function: Function | None = None
    command: Annotated[list[Word], NonEmpty] | None = None
    prepare: Annotated[list[Word], NonEmpty] | None = None
    loops: CountOrAuto = 1
    parameters: dict[FieldName, Parameter] = {}
    sources: list[FilePath] = []
    environment: Name = DEFAULT_ENVIRONMENT


class Evaluator(Entry, frozen=True, kw_only=True):
    """The function that turns a result into metrics and a verdict, off the clock."""

    function: Function
    sources: list[FilePath] = []
    environment: Name = DEFAULT_ENVIRONMENT


class ReferenceCase(Entry, frozen=True, kw_only=True):
    """A known answer that tests the evaluator. `dataset` is the data, or names a dataset."""

    dataset: Any = None
    result: Any
    expected_metrics: dict[str, Any] = {}
    expected_verdict: Verdict | None = None


class Problem(Entry, frozen=True, kw_only=True):
    """What the implementations must compute, and how their results are judged."""

    parameters: dict[FieldName, Parameter] = {}
    result: dict[FieldName, Field] | None = None
    metrics: dict[FieldName, Field] | None = None
    semantics: Any = {}
    allowed_timing_scopes: Annotated[list[TimingScope], NonEmpty] = field(
        default_factory=lambda: ["prepare_and_execute"]
    )
    evaluator: Evaluator | None = None
    reference_cases: list[ReferenceCase] = []


class EnvironmentEntry(Entry, frozen=True, kw_only=True):
    """The interpreter and the variables that a worker starts with."""

    kind: Literal["local", "uv"] = "local"
    python: FilePath | None = None
    project: FilePath | None = None
    lockfile: FilePath | None = None
    groups: list[Name] = []
    extras: list[Name] = []
    environment_variables: dict[VariableName, VariableValue] = {}


class ExecutionPolicy(Entry, frozen=True, kw_only=True):
    """How attempts are ordered, timed and bounded."""

    version: Literal[1] = 1
    run_order: RunOrder = "sequential"
    max_concurrency: Positive = 1
    worker_reuse: bool = False
    warmup_runs: Count = 0
    timing_scope: TimingScope = "prepare_and_execute"
    primary_time: Literal["timed_wall_time", "implementation_time", "cpu_time"] = "timed_wall_time"
    timeout: Duration | None = None
    memory: Size | None = None
    cpus: Positive | None = None
    threads: Positive | None = None
    network: bool = False
    enforcement: Literal["best_effort", "required"] = "best_effort"


class ObservationPolicy(Entry, frozen=True, kw_only=True):
    """When results are observed: once, at the end of an attempt."""

    version: Literal[1] = 1
    kind: Literal["one_shot"] = "one_shot"


class WorkerTimeouts(Entry, frozen=True, kw_only=True):
    """The longest that each phase of a worker may take."""

    hello: Duration | None = None
    materialize: Duration | None = None
    prepare: Duration | None = None
    execute: Duration | None = None
    reset: Duration | None = None
    evaluate: Duration | None = None
    shutdown: Duration | None = None


class Overrides(Entry, frozen=True, kw_only=True):
    name: Name
    dataset_parameters: dict[Name, dict[FieldName, Override]] = {}
    problem_parameters: dict[FieldName, Override] = {}
    implementation_parameters: dict[Name, dict[FieldName, Override]] = {}


class Case(Overrides, frozen=True, kw_only=True):
    """A named choice of parameters, which replace the experiment's."""


class Experiment(Overrides, frozen=True, kw_only=True):
    """One comparison: these implementations, on these datasets, for this problem."""

    problem: Name
    datasets: Annotated[list[Name], NonEmpty]
    implementations: Annotated[list[Name], NonEmpty]
    seed: Count = 0
    execution_policy: Name = DEFAULT_EXECUTION_POLICY
    observation_policy: Name = DEFAULT_OBSERVATION_POLICY
    implementation_repetitions: Positive = 1
    measurement_repetitions: CountOrAuto = 1
    precision: Percent | None = None
    budget: Duration | None = None
    cases: list[Case] = []


class Manifest(Entry, frozen=True, kw_only=True):
    """A benchmark: its datasets, problems and implementations, and the experiments on them."""

    version: Literal[1]
    name: Name
    datasets: dict[Name, Dataset]
    problems: dict[Name, Problem]
    implementations: dict[Name, Implementation]
    environments: dict[Name, EnvironmentEntry] = {}
    execution_policies: dict[Name, ExecutionPolicy] = {}
    observation_policies: dict[Name, ObservationPolicy] = {}
    worker_timeouts: WorkerTimeouts = WorkerTimeouts()
    default_experiment: Name | None = None
    experiments: Annotated[list[Experiment], NonEmpty]
