import itertools
from collections import deque

from hypothesis import given, settings
from hypothesis import strategies as st

from metewand_daemon.dispatch.batches import (
    Announce,
    Batches,
    Bookmark,
    Commit,
    End,
    Publish,
    batches_of,
)
from metewand_daemon.dispatch.lanes import Step, StepResult
from metewand_worker.outcomes import Failure
from tests.dispatch.runs import describe, stage

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)
randoms = st.randoms(use_true_random=True)
policies = st.tuples(
    st.sampled_from([1, 2, 4, 1_000_000]),
    st.booleans(),
    st.sampled_from([0, 2]),
    st.sampled_from(["sequential", "randomized"]),
)
runs = st.lists(policies, min_size=1, max_size=3).map(
    lambda chosen: [stage(name, *policy) for name, policy in zip("abc", chosen, strict=False)]
)


class Process:
    def __init__(self, name, key):
        self.name, self.key = name, key
        self.is_clean, self.has_failed = True, False
        self.specification, self.warm_ups = None, 0


class World:
    """Plays the workers, the store and the sink in a random order, and checks each instruction."""

    def __init__(self, stages, random, failures=0.0, sink_fails_at=None, bookmark=None):
        bookmark = bookmark or Bookmark()
        self.events, self.commits, self.started, self.failed_slots = [], [], 0, set()
        self.announced_before_the_client_lost = self.end = None
        self._random, self._failures = random, failures
        self._machine = Batches(batches_of(stages, describe, bookmark), bookmark)
        self._processes, self._busy, self._pending, self._lanes = {}, set(), [], set()
        self._is_acknowledged = False
        self._take(self._machine.start())
        for turn in itertools.count():
            if self.end:
                break
            if turn == sink_fails_at:
                self.announced_before_the_client_lost = len(self.commits) + self._is_acknowledged
                self._take(self._machine.client_lost())
            else:
                self._take(self._pending.pop(random.randrange(len(self._pending)))())
        assert not self._processes and not self._busy and not self._lanes

    @property
    def slots(self):
        return [work.slot.id for commit in self.commits for work in commit.batch.works]

    def _take(self, instructions):
        for instruction in instructions:
            assert not self.end
            match instruction:
                case Step(lane=lane):
                    assert lane not in self._busy
                    assert self._is_acknowledged or instruction.work is None
                    self._busy.add(lane)
                    self._lanes.add(lane)
                    self._pending.append(lambda step=instruction: self._finish(step))
                case Announce(batch=batch):
                    bound = batch.works[0].experiment.policy.max_concurrency
                    assert not self._busy and all(lane < bound for lane in self._lanes)
                    self._batch = batch
                    self.events += [("started", work.slot.id) for work in batch.works]
                    self._pending.append(self._acknowledge)
                case Commit():
                    assert not self._busy
                    self._pending.append(lambda commit=instruction: self._commit(commit))
                case Publish(batch=batch):
                    assert self.commits[-1].batch is batch
                    self.events += [("finished", work.slot.id) for work in batch.works]
                case End():
                    self.end = instruction

    def _acknowledge(self):
        self._is_acknowledged = self.announced_before_the_client_lost is None
        return self._machine.acknowledged()

    def _commit(self, commit):
        self._is_acknowledged = False
        self.commits.append(commit)
        return self._machine.committed()

    def _finish(self, step):
        self._busy.remove(step.lane)
        if step.action == "drop":
            del self._processes[step.lane]
        elif step.action == "retire":
            assert step.lane not in self._processes
            self._lanes.remove(step.lane)
        result = self._work(step) if step.work else StepResult()
        return self._machine.step_done(step.lane, result)

    def _work(self, step):
        work, slot = step.work, step.work.slot
        assert work is self._batch.works[step.lane]
        assert slot.id not in self.failed_slots
        failure = None
        if self._random.random() < self._failures:
            failure = Failure("implementation_crash", slot.id)
            self.failed_slots.add(slot.id)
        if step.action == "start":
            assert step.lane not in self._processes
            self.started += 1
            if not failure:
                self._processes[step.lane] = Process(f"p{self.started}", work.worker_key)
            return StepResult(failure=failure, process=f"p{self.started}")

        process = self._processes[step.lane]
        assert process.key == work.worker_key and not process.has_failed
        process.has_failed = bool(failure)
        if step.action in ("warm_up", "measure"):
            assert process.is_clean
            if process.specification != slot.specification.id:
                process.specification, process.warm_ups = slot.specification.id, 0
            process.warm_ups += step.action == "warm_up"
        if step.action == "measure":
            assert process.warm_ups == work.experiment.policy.warmup_runs
        process.is_clean = step.action == "reset"
        return StepResult(failure=failure, metrics={"slot": slot.id}, verdict="reached")


def schedule_of(stages):
    return [slot.id for each in stages for slot in each.slots]


@seeded
@given(runs, randoms, st.sampled_from([0.0, 0.05, 0.5]))
def test_every_slot_gets_its_own_outcome_in_order_whatever_finishes_or_fails_first(
    stages, random, failures
):
    world = World(stages, random, failures)
    assert world.end == End(is_complete=True)
    assert world.slots == schedule_of(stages)
    assert world.events == [
        (event, work.slot.id)
        for commit in world.commits
        for event in ("started", "finished")
        for work in commit.batch.works
    ]
    uses = [outcome.measurement for commit in world.commits for outcome in commit.outcomes]
    for slot, use in zip(world.slots, uses, strict=True):
        if slot in world.failed_slots:
            assert use.failure.message.endswith(slot)
        else:
            assert (use.failure, use.metrics) == (None, {"slot": slot})


@seeded
@given(runs, randoms)
def test_batches_are_full_but_for_the_last_and_never_span_experiments(stages, random):
    batches = deque(commit.batch for commit in World(stages, random).commits)
    for each in stages:
        left, bound = len(each.slots), each.experiment.policy.max_concurrency
        for index in range(-(-left // bound)):
            batch = batches.popleft()
            assert (batch.index, len(batch.works)) == (index, min(left - index * bound, bound))
            assert all(work.experiment is each.experiment for work in batch.works)
    assert not batches


@seeded
@given(runs, randoms, st.integers(0, 80), st.integers(0, 2))
def test_a_failed_sink_keeps_what_was_dispatched_and_resuming_does_the_rest(
    stages, random, turn, cut_offs
):
    first = World(stages, random, 0.1, sink_fails_at=turn)
    if first.announced_before_the_client_lost is not None:
        assert len(first.commits) == first.announced_before_the_client_lost
    assert first.end.is_complete == (first.slots == schedule_of(stages))

    second = World(stages, random, 0.1, bookmark=Bookmark(len(first.slots), cut_offs, cut_offs))
    assert second.end.is_complete

    def places(*worlds):
        batches = [commit.batch for world in worlds for commit in world.commits]
        return [(it.index, it.position, [work.slot.id for work in it.works]) for it in batches]

    assert places(first, second) == places(World(stages, random))
    retries = [commit.batch.retry_index for commit in second.commits]
    assert retries == [cut_offs, *[0] * len(retries)][: len(retries)]


@settings(seeded, max_examples=5)
@given(randoms)
def test_only_the_batch_that_was_cut_off_three_times_is_given_up(random):
    world = World([stage(bound=2)], random, bookmark=Bookmark(2, 3, 3))
    failures = [each.measurement.failure for commit in world.commits for each in commit.outcomes]
    assert [it and it.code for it in failures] == ["repeatedly_interrupted"] * 2 + [None] * 2
    assert world.started == 2


@settings(seeded, max_examples=5)
@given(randoms)
def test_workers_are_started_for_the_slots_and_not_for_the_bound(random):
    assert World([stage(bound=1_000_000, reuse=True, repetitions=1)], random).started == 3
