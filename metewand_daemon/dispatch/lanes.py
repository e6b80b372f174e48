"""What one lane does to produce one attempt.

There is never more than one implementation process in a lane.

- It keeps the process only under `worker-reuse` or in paired order, and only for slots with the
  same worker key.
- The warm-ups start over whenever the process or the specification changes, except in `time`.
- Between two uses of a process comes a reset. Every use is evaluated, warm-ups too.
- Whatever goes wrong costs the attempt in hand and the process, with no second try. Only a
  suite's process outlives a failure that it has reported itself, as it would under its own tool.

The rules are generators that yield each step and are sent its result.
"""

from collections.abc import Generator, Hashable
from typing import Any, Literal

from msgspec import Struct

from metewand_daemon.planning.plan import ExperimentPlan
from metewand_daemon.planning.schedule import Slot
from metewand_worker.outcomes import Failure, Noise, Timing, Verdict

Action = Literal[
    "start", "reset", "warm_up", "measure", "turn", "finish", "evaluate", "drop", "retire"
]


class Work(Struct, frozen=True):
    """A slot, with what the rules need to know about it."""

    experiment: ExperimentPlan
    slot: Slot
    worker_key: Hashable  # its implementation definition, sources, environment and policy
    has_evaluator: bool
    is_command: bool = False
    is_warmed_once: bool = False  # whatever comes between its uses
    in_suite: bool = False  # whose process serves all its benchmarks

    @property
    def is_paired(self) -> bool:
        return self.experiment.policy.run_order == "paired"


class Step(Struct, frozen=True):
    lane: int
    action: Action
    work: Work | None = None  # None for `drop`, and for `retire`, which ends the evaluator too
    calls: int = 0  # of `turn`, as is the next
    copies: int = 0


class StepResult(Struct, frozen=True, kw_only=True):
    failure: Failure | None = None
    process: str | None = None  # of `start`
    timing: Timing = Timing()  # of `warm_up` and `measure`
    noise: Noise | None = None
    turn_ns: int | None = None  # of `measure` and `turn`, if the process now waits for a turn
    needs_copies: bool = False  # and then the other sides get copies too
    most_copies: int = 1  # that it can have ready at a time
    metrics: dict[str, Any] = {}  # of `evaluate`, or from a suite's benchmark
    verdict: Verdict | None = None


class Use(Struct, kw_only=True):
    """One call of the implementation: a warm-up or the measurement."""

    failure: Failure | None = None
    timing: Timing = Timing()
    noise: Noise | None = None
    metrics: dict[str, Any] = {}
    completion: Verdict | None = None


class Outcome(Struct, kw_only=True):
    measurement: Use
    process: str | None = None
    warm_ups: list[Use] = []


Steps = Generator[Step, StepResult, Any]

_FAILING_VERDICTS: dict[Verdict | None, Failure] = {
    "invalid": Failure("invalid_result", "The evaluator judged the result invalid."),
    "not_reached": Failure(
        "completion_target_not_reached", "The evaluator says that the target was not reached."
    ),
}
_REPORTED = "skipped", "setup_failure", "implementation_failure", "invalid_result"


class Lane:
    def __init__(self, index: int) -> None:
        self.index = index
        self._warmed: set[str] = set()  # the specifications that are warmed only once
        self._process: str | None = None
        self._key: Hashable = None
        self._warmed_up_for: str | None = None
        self._needs_reset = False

    @property
    def is_empty(self) -> bool:
        return self._process is None

    def can_serve(self, work: Work) -> bool:
        """Whether the process in hand may be used for this work too."""
        return self._process is not None and self._key == work.worker_key

    def attempt(self, work: Work) -> Generator[Step, StepResult, Outcome]:
        if not self.can_serve(work):
            yield from self.drop()
            started = yield Step(self.index, "start", work)
            if started.failure:
                return Outcome(measurement=Use(failure=started.failure), process=started.process)
            self._process, self._key = started.process, work.worker_key

        process = self._process
        warm_ups = yield from self._warm_up(work)
        if warm_ups and (failure := warm_ups[-1].failure):
            message = f"In warm-up {len(warm_ups) - 1}: {failure.message}"
            measurement = Use(failure=Failure(failure.code, message, failure.traceback))
        else:
            measurement = yield from self._use("measure", work)

        failure = measurement.failure
        is_spoilt = failure and not (work.in_suite and failure.code in _REPORTED)
        if is_spoilt or not (work.experiment.policy.worker_reuse or work.is_paired):
            yield from self.drop()
        return Outcome(measurement=measurement, process=process, warm_ups=warm_ups)

    def retire(self) -> Steps:
        yield from self.drop()
        yield Step(self.index, "retire")

    def _warm_up(self, work: Work) -> Generator[Step, StepResult, list[Use]]:
        uses: list[Use] = []
        specification = work.slot.specification.id
        if self._warmed_up_for != specification and specification not in self._warmed:
            self._warmed_up_for = specification
            if work.is_warmed_once:
                self._warmed.add(specification)
            for _ in range(work.experiment.policy.warmup_runs):
                uses.append((yield from self._use("warm_up", work)))
                if uses[-1].failure:
                    break
        return uses

    def _use(self, action: Action, work: Work) -> Generator[Step, StepResult, Use]:
        if self._needs_reset and (failure := (yield Step(self.index, "reset", work)).failure):
            return Use(failure=failure)
        self._needs_reset = True
        measured = yield Step(self.index, action, work)
        use = Use(failure=measured.failure, timing=measured.timing, noise=measured.noise)
        use.metrics = measured.metrics
        if use.failure:
            return use
        if not work.has_evaluator:
            use.completion = "not_required"
            return use
        evaluated = yield Step(self.index, "evaluate", work)
        use.metrics, use.completion = evaluated.metrics, evaluated.verdict
        use.failure = evaluated.failure or _FAILING_VERDICTS.get(evaluated.verdict)
        return use

    def drop(self) -> Steps:
        if self._process is not None:
            self._process = self._key = self._warmed_up_for = None
            self._needs_reset = False
            yield Step(self.index, "drop")
