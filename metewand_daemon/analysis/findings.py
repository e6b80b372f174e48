"""What a run found about one comparison, about its gate, and which code that was of."""

from typing import Any, Literal

from msgspec import Struct

from metewand_daemon.analysis.reasons import Reason
from metewand_daemon.analysis.summary import Subject
from metewand_daemon.analysis.units import label

Verdict = Literal["same", "faster", "slower", "inconclusive"]
Outcome = Literal["pass", "fail", "cannot_tell", "attempts_failed"]
Side = Literal["baseline", "subject"]


class MachineRatio(Struct, frozen=True):
    host: str
    daemon: str
    blocks: int
    ratio: float


class Comparison(Subject, frozen=True, kw_only=True):
    baseline: str
    baseline_parameters: dict[str, Any]
    ratio: float | None  # of mean costs; above 1 is slower; None if never both accepted
    interval: tuple[float, float] | None  # None where the design supports none
    verdict: Verdict
    reason: str  # the reasons as text
    reasons: list[Reason]
    call_ranges: list[tuple[float, float]]  # first calls' ratio, then later calls', if they differ
    median_ns: float | None  # times are as in a summary, and None where several machines took part
    baseline_median_ns: float | None
    mean_ns: float | None
    baseline_mean_ns: float | None
    stall_ns: float | None
    baseline_stall_ns: float | None
    first_call_ns: float | None
    baseline_first_call_ns: float | None
    later_call_ns: float | None
    baseline_later_call_ns: float | None
    blocks: int  # those in which both sides were accepted
    seeds: int
    attempts: int
    baseline_attempts: int
    failures: dict[str, int]
    baseline_failures: dict[str, int]
    metrics: dict[str, Any]
    baseline_metrics: dict[str, Any]
    machines: list[MachineRatio]  # empty unless several took part
    machines_disagree: bool
    cost_ns: float | None = None  # the means that the ratio is of; None across machines or runs
    baseline_cost_ns: float | None = None
    settled: bool | None = None  # with `auto`: whether it needs no more rounds
    memory_bytes: int | None = None  # medians of the peak that a call adds
    baseline_memory_bytes: int | None = None
    memory_ratio: float | None = None
    memory_interval: tuple[float, float] | None = None  # of the blocks' median ratio

    @property
    def baseline_label(self) -> str:
        return label(self.baseline, self.baseline_parameters)


class Decision(Struct, frozen=True, kw_only=True):
    """What the regression gate made of a run."""

    outcome: Outcome
    exit_status: int
    threshold: float | None
    memory_threshold: float | None = None
    message: str
    details: list[str]  # a line for each comparison that led to the outcome
    repetitions: int | None = None  # about how many would decide, if more would


class MeasuredCommit(Struct, frozen=True):
    """The code of one side of a run."""

    side: Side
    commit: str
    dirty: bool = False
    name: str | None = None  # of the revision or the job
