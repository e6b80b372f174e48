import itertools

import pytest

from metewand_daemon.dispatch.lanes import Lane, StepResult
from metewand_worker.outcomes import Failure, Timing
from tests.dispatch.runs import describe, stage

BROKEN = Failure("implementation_failure", "broken")
WARM_UP = ["warm_up", "evaluate", "reset"]
MEASURE = ["measure", "evaluate"]


class Driver:
    """Slots 0 and 1 are one specification of `scan`; 2 and 3, and 4 and 5, two of `index`."""

    def __init__(self, **policy):
        self.lane = Lane(0)
        self.stage = stage(**policy)
        self._processes = itertools.count()

    def attempt(self, slot, fail_at=None, verdict="reached", has_evaluator=True):
        work = describe(self.stage.experiment, self.stage.slots[slot], has_evaluator)
        steps, actions, result = self.lane.attempt(work), [], None
        try:
            while True:
                action = steps.send(result).action
                result = StepResult(
                    failure=BROKEN if len(actions) == fail_at else None,
                    process=f"p{next(self._processes)}" if action == "start" else None,
                    timing=Timing(len(actions)),
                    metrics={"step": len(actions)},
                    verdict=verdict,
                )
                actions.append(action)
        except StopIteration as end:
            self.outcome = end.value
        return actions


def test_without_reuse_each_slot_has_a_process_and_warm_ups_of_its_own():
    lane = Driver(warm_ups=2)
    for slot in 0, 1:
        assert lane.attempt(slot) == ["start", *WARM_UP, *WARM_UP, *MEASURE, "drop"]
        assert lane.outcome.process == f"p{slot}"
        assert len(lane.outcome.warm_ups) == 2


def test_the_outcome_is_the_measurements_and_never_a_warm_ups():
    lane = Driver(warm_ups=1)
    actions = lane.attempt(0)
    assert lane.outcome.measurement.timing == Timing(actions.index("measure"))
    assert lane.outcome.measurement.metrics == {"step": actions.index("measure") + 1}


def test_a_kept_process_warms_up_again_only_for_a_new_specification():
    lane = Driver(reuse=True, warm_ups=1)
    assert lane.attempt(2) == ["start", *WARM_UP, *MEASURE]
    assert lane.attempt(3) == ["reset", *MEASURE]
    assert lane.outcome.warm_ups == []
    assert lane.attempt(4) == ["reset", *WARM_UP, *MEASURE]
    assert lane.attempt(2) == ["reset", *WARM_UP, *MEASURE]
    assert lane.outcome.process == "p0"


def test_another_implementation_or_policy_replaces_the_process():
    lane = Driver(reuse=True, warm_ups=1)
    lane.attempt(0)
    assert lane.attempt(2) == ["drop", "start", *WARM_UP, *MEASURE]
    lane.stage = stage(reuse=True)
    assert lane.attempt(2) == ["drop", "start", *MEASURE]


@pytest.mark.parametrize("step", range(6))
def test_a_failure_at_any_step_fails_the_attempt_and_the_replacement_warms_up(step):
    lane = Driver(reuse=True, warm_ups=1)
    lane.attempt(2)
    assert lane.attempt(4, fail_at=step) == [*["reset", *WARM_UP, *MEASURE][: step + 1], "drop"]
    assert lane.outcome.measurement.failure.code == BROKEN.code
    assert lane.attempt(5) == ["start", *WARM_UP, *MEASURE]
    assert lane.outcome.process == "p1"


def test_a_failed_warm_up_is_named_and_leaves_no_time():
    lane = Driver(warm_ups=3)
    lane.attempt(0, fail_at=4)
    assert lane.outcome.measurement.failure.message == "In warm-up 1: broken"
    assert lane.outcome.measurement.timing == Timing()


def test_a_process_that_did_not_start_is_not_retried():
    lane = Driver(reuse=True)
    assert lane.attempt(0, fail_at=0) == ["start"]
    assert lane.attempt(1) == ["start", *MEASURE]


@pytest.mark.parametrize(
    ("verdict", "code"),
    [("invalid", "invalid_result"), ("not_reached", "completion_target_not_reached")],
)
def test_a_failing_verdict_keeps_its_metrics_and_drops_the_process(verdict, code):
    lane = Driver(reuse=True)
    assert lane.attempt(0, verdict=verdict) == ["start", *MEASURE, "drop"]
    use = lane.outcome.measurement
    assert (use.failure.code, use.completion, use.metrics) == (code, verdict, {"step": 2})


def test_without_an_evaluator_no_verdict_is_required():
    lane = Driver()
    assert lane.attempt(0, has_evaluator=False) == ["start", "measure", "drop"]
    assert lane.outcome.measurement.completion == "not_required"
