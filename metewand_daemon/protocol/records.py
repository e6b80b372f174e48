"""The record of one measured attempt, as it is stored and as `export --format jsonl` prints it."""

from typing import Any, Literal

from msgspec import Struct

from metewand_worker.outcomes import Failure, Noise, Timing, Verdict

EXECUTION_SEMANTICS_VERSION: Literal[2] = 2

RunOrder = Literal["sequential", "randomized", "paired"]
Enforcement = Literal["enforced", "best_effort", "unsupported"]
Status = Literal["accepted", "failed", "skipped"]


class Parameters(Struct, frozen=True):
    dataset: dict[str, Any]
    problem: dict[str, Any]
    implementation: dict[str, Any]


class Concurrency(Struct, frozen=True, kw_only=True):
    max_concurrency: int
    dispatch: Literal["fixed_batches"] = "fixed_batches"
    batch_index: int
    lane_index: int
    batch_size: int


class Block(Struct, frozen=True, order=True):
    """The attempts that are compared with each other. The fields stand in tie-breaking order."""

    dataset_instance: str
    problem_configuration: str
    implementation_repetition: int
    measurement_index: int


class Seed(Struct, frozen=True):
    derivation_digest: str
    value: int


class Scheduling(Struct, frozen=True):
    run_order: RunOrder
    policy_version: int
    seed: Seed
    block_priority: str
    slot_priority: str
    block: Block


class WarmUp(Struct, frozen=True):
    slot: str
    warmup_index: int
    status: Literal["accepted", "failed"]
    timed_wall_time_ns: int | float | None
    first_call_ns: int | None = None


class WorkerReuse(Struct, frozen=True):
    process: str | None  # unique per started process; None if none could be started
    warmups: list[WarmUp]  # those that ran right before this attempt


class Host(Struct, frozen=True):
    name: str
    daemon: str  # the state directory's own id
    cpu: str
    cpu_count: int
    memory_bytes: int
    kernel: str
    python: str  # the version that the implementation ran on
    metewand: str


class Environment(Struct, frozen=True):
    name: str
    python: str  # the interpreter's path
    variables: dict[str, str]
    packages: str  # a digest of the installed versions, which the job's record lists


class Provenance(Struct, frozen=True, kw_only=True):
    execution_semantics_version: Literal[1, 2]
    execution_policy: dict[str, Any]  # `id`, and the policy's record
    concurrency: Concurrency | None = None  # version 1 has none
    scheduling: Scheduling
    worker_reuse: WorkerReuse
    sources: str
    controls: dict[str, Enforcement]
    host: Host
    environment: Environment | None = None
    dataset_artifact: str | None = None  # the built data and files, whatever produced them
    pinned_cpus: list[int] | None = None
    noise: Noise | None = None
    started_at: float | None = None  # Unix time, of the whole attempt with its warm-ups
    finished_at: float | None = None


class Attempt(Struct, frozen=True, kw_only=True):
    id: str
    slot: str
    observation_slot: str
    specification: str
    candidate: str
    retry_index: int
    experiment: str
    case: str | None
    dataset: str
    problem: str
    implementation: str
    parameters: Parameters
    implementation_repetition: int
    measurement_index: int
    seed: int
    status: Status
    failure: Failure | None
    completion: Verdict | None
    metrics: dict[str, Any]
    timing: Timing
    context: Provenance


def status_of(failure_code: str | None) -> Status:
    return "skipped" if failure_code == "skipped" else "failed" if failure_code else "accepted"
