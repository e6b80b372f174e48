"""A durable job's life, from its submission to its recorded end.

    blocked    It waits for other jobs to succeed, and holds nobody up.
    queued     It has a place in the queue.
    running    It has a pool's worker, or the machine to itself.
    remote     A cluster or its own steps do its work, and it has let go of this machine.
    finishing  Its processes are gone, and its end is on the way to the disk.

- Nobody hears of an end before it is committed. A job that has the machine keeps it until then.
- A job that has begun is aborted by stopping its processes. If it ends by itself first, it keeps
  that end, but gets no further try.
- A task with retries left goes back to its place after a failure that another try could mend.
- A blocked job joins the line once its prerequisites have succeeded, and fails if one ends in any
  other way. One that is cut off, and will go on in the next daemon, has not ended for this.
- What a command submits runs inside its turn. When the command stops, all of that is interrupted
  for good, and the command's own end is recorded last. Nothing there can wait for a job outside.
- A search's step ends with it, unless both go on in the next daemon.
- An end that can't be committed becomes a bare `storage_failure`. If that fails too, only this
  machine knows it, and the next daemon finds the job as it was.

`Jobs.handle` takes an event and returns instructions. Only `_move` changes a job's state.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec.structs import replace

from metewand_daemon.dispatch.job_model import (
    MOVES,
    Aborted,
    AnnounceEnd,
    Begin,
    Closed,
    CommitFailed,
    Committed,
    EndCalls,
    Ending,
    Instruction,
    JobEvent,
    Kill,
    Paused,
    RecordEnd,
    RecordRequeued,
    Reprioritized,
    Started,
    State,
    Stopped,
    Submitted,
    TrackedJob,
    WentRemote,
    WorkerDiedFirst,
    interruption,
)
from metewand_daemon.dispatch.queue import JobQueue, Turn
from metewand_daemon.protocol.jobs import SEARCHES
from metewand_worker.outcomes import Failure

_WORTH_RETRYING = {"task_failure", "task_crash", "timeout"}


class Jobs:
    """Every job that has not ended, and the rules that move them."""

    def __init__(self, queue: JobQueue) -> None:
        self.live: dict[int, TrackedJob] = {}
        self.by_state: dict[State, dict[int, TrackedJob]] = {state: {} for state in MOVES}
        self.unrecorded: dict[int, Ending] = {}
        self._queue = queue
        self._is_closed = False
        self._prerequisites: dict[TrackedJob, set[TrackedJob]] = {}
        self._dependents: dict[TrackedJob, list[TrackedJob]] = {}
        self.turns: dict[int, Turn] = {}  # by the id of the exclusive job that has each
        self._inside: dict[Turn, dict[TrackedJob, None]] = {}  # each such turn's live jobs

    def handle(self, event: JobEvent | Paused | Closed) -> list[Instruction]:
        return list(self._react(event))

    def prerequisite_of(self, job: TrackedJob) -> TrackedJob:
        """Gives one of the jobs that a blocked job waits for."""
        return min(self._prerequisites[job], key=lambda other: other.id)

    def steps_of(self, job: TrackedJob) -> list[TrackedJob]:
        """Gives a search's steps that have not ended, of which there is one at most as a rule."""
        others = self.live.values() if job.kind in SEARCHES else ()
        return [other for other in others if other.step_of == job.id]

    def turn_of_workers(self) -> Turn | None:
        """Gives the turn for what a task or a run's function submits: that of its own job."""
        turn = self._queue.innermost
        if turn.owner and (owner := self.live.get(_owner_of(turn))) and owner.kind != "exec":
            return owner.turn
        return turn if turn.owner else None

    def _react(self, event: JobEvent | Paused | Closed) -> Iterator[Instruction]:
        match event:
            case Started(job):
                self._move(job, "running")
                if job.place.pool is None:  # a pool takes its jobs from the queue itself
                    self._queue.start(job.place)
                    self.turns[job.id] = turn = self._queue.innermost
                    self._inside[turn] = {}
                yield Begin(job)
            case Stopped(job, ending):
                yield from self._retry_or_finish(job, ending)
            case Committed(job):
                yield from self._end(job)
            case Submitted(job, after, turn):
                yield from self._add(job, after, turn)
            case Reprioritized(job, priority) if job.state in ("blocked", "queued"):
                job.priority = priority
                if job.state == "queued":
                    self._queue.reprioritize(job.place, priority)
            case WorkerDiedFirst(job):
                self._move(job, "queued")
                yield RecordRequeued(job, [])
            case WentRemote(job):
                self._move(job, "remote")
                self._give_up_turn(job)
            case Aborted(job, ending):
                yield from self._abort(job, ending)
            case CommitFailed(job, failure):
                yield from self._commit_less(job, failure)
            case Paused(is_paused, by):
                self._queue.paused, self._queue.paused_by = is_paused or self._is_closed, by
            case Closed(cause):
                yield from self._close(cause)

    def _move(self, job: TrackedJob, state: State) -> None:
        if state not in MOVES[job.state]:
            raise RuntimeError(f"Job {job.id} can't go from {job.state} to {state}.")
        self.by_state[job.state].pop(job.id, None)
        job.state = state
        if state == "ended":
            del self.live[job.id]
        else:
            self.live[job.id] = self.by_state[state][job.id] = job

    def _add(
        self, job: TrackedJob, after: Sequence[TrackedJob], turn: Turn | None
    ) -> Iterator[Instruction]:
        self.unrecorded.pop(job.id, None)
        if turn and turn.is_over:
            yield from self._abort(job, interruption(job.id, job.kind, True, 0, end_of(turn)))
            return
        if job.step_of and (job.step_of not in self.live or self.live[job.step_of].ending):
            yield from self._end_step(job, "interrupted")
            return
        if turn:
            job.turn, self._inside[turn][job] = turn, None
        if not after:
            self._enqueue(job)
            return
        self._move(job, "blocked")
        self._prerequisites[job] = set(after)
        for other in after:
            if other.state == "ended":
                yield from self._pass_on_end(other, job)
            elif reason := why_endless(turn, other):
                yield from self._abort(job, Ending("failed", Failure("dependency_failed", reason)))
                return
            else:
                self._dependents.setdefault(other, []).append(job)

    def _enqueue(self, job: TrackedJob) -> None:
        is_retry = job.state == "running"
        self._move(job, "queued")
        place = job.new_place()
        place.job_id = job.id
        if is_retry:  # so a run that was behind it stays behind it
            self._queue.add_in_place_of(place, job.place)
        else:
            self._queue.add(place, job.turn)
        job.place = place

    def _abort(self, job: TrackedJob, ending: Ending) -> Iterator[Instruction]:
        if job.abortion or job.state in ("finishing", "ended"):
            return
        job.abortion = ending
        if job.state in ("running", "remote"):
            yield Kill(job)
            return
        if job.state == "queued":
            self._queue.remove(job.place)
        self._prerequisites.pop(job, None)
        yield from self._finish(job, ending)

    def _retry_or_finish(self, job: TrackedJob, ending: Ending) -> Iterator[Instruction]:
        may_retry = job.retries and ending.failure and ending.failure.code in _WORTH_RETRYING
        if job.abortion and (may_retry or ending.failure is job.abortion.failure):
            kept = {"outputs": ending.outputs, "cut_off_a_batch": ending.cut_off_a_batch}
            yield from self._finish(job, replace(job.abortion, **kept))
        elif may_retry:
            job.retries -= 1
            self._enqueue(job)
            yield RecordRequeued(job, ending.outputs)
        else:
            yield from self._finish(job, ending)

    def _finish(self, job: TrackedJob, ending: Ending) -> Iterator[Instruction]:
        self._move(job, "finishing")
        job.ending = ending
        for step in () if ending.resumes_at_start else self.steps_of(job):
            yield from self._end_step(
                step, "cancelled" if ending.state == "cancelled" else "interrupted"
            )
        if turn := self.turns.get(job.id):
            turn.is_over, cause = True, end_of(turn)
            for inner in self._inside[turn]:
                yield from self._abort(inner, interruption(inner.id, inner.kind, True, 0, cause))
            if calls := [it for it in (*turn, *turn.running) if it.job_id is None]:
                yield EndCalls(job, calls, Failure("interrupted", cause))
        if not (turn and self._inside[turn]):
            yield RecordEnd(job, ending)

    def _end_step(
        self, step: TrackedJob, how: Literal["cancelled", "interrupted"]
    ) -> Iterator[Instruction]:
        message = f"It is a step of job {step.step_of}, and goes on only with that."
        yield from self._abort(step, Ending(how, Failure(how, message)))

    def _commit_less(self, job: TrackedJob, failure: Failure) -> Iterator[Instruction]:
        assert job.ending
        bare = Ending("failed", failure, cut_off_a_batch=job.ending.cut_off_a_batch)
        if job.ending == bare:
            self.unrecorded[job.id] = bare
            yield from self._end(job)
        else:  # with less to write, and the disk's reserve given up, it may fit
            job.ending = bare
            yield RecordEnd(job, bare)

    def _end(self, job: TrackedJob) -> Iterator[Instruction]:
        self._move(job, "ended")
        self._give_up_turn(job)
        yield AnnounceEnd(job)
        if turn := job.turn:
            del self._inside[turn][job]
            if turn.is_over and not self._inside[turn]:
                owner = self.live[_owner_of(turn)]
                assert owner.ending
                yield RecordEnd(owner, owner.ending)
        for dependent in self._dependents.pop(job, ()):
            yield from self._pass_on_end(job, dependent)

    def _give_up_turn(self, job: TrackedJob) -> None:
        if turn := self.turns.pop(job.id, None):
            del self._inside[turn]
            self._queue.remove(job.place)

    def _pass_on_end(self, ended: TrackedJob, job: TrackedJob) -> Iterator[Instruction]:
        """Queues or fails a job, if the end of this prerequisite decides that."""
        assert ended.ending
        if job.state != "blocked" or ended.ending.resumes_at_start:
            return
        self._prerequisites[job].discard(ended)
        if ended.ending.state != "succeeded":
            message = (
                f"It waited for job {ended.id}, which ended as {ended.ending.state}. "
                f"`metewand retry {job.id}` queues it again, without waiting."
            )
            yield from self._abort(job, Ending("failed", Failure("dependency_failed", message)))
        elif not self._prerequisites[job]:
            del self._prerequisites[job]
            self._enqueue(job)

    def _close(self, cause: str) -> Iterator[Instruction]:
        self._is_closed = self._queue.paused = True
        for job in list(self.live.values()):
            if job.is_cut_off_by_a_stop:
                is_attached = job.is_attached or bool(job.turn)
                ending = interruption(job.id, job.kind, is_attached, job.retries, cause)
                yield from self._abort(job, ending)


def why_endless(turn: Turn | None, job: TrackedJob) -> str | None:
    """Says why a wait inside the turn for this live job could never end, if that is so."""
    if turn is None or turn.contains(job.turn) or job.state == "finishing":
        return None
    if job.state == "remote" and job.kind not in SEARCHES:  # whose steps need this machine
        return None
    return (
        f"Job {job.id} can't end while job {_owner_of(turn)} has the machine, so nothing inside "
        "that job can wait for it. Submit the work from inside, or queue the step that needs it "
        f"from outside, with `--after {job.id}`."
    )


def end_of(turn: Turn) -> str:
    return (
        f"It was submitted inside job {_owner_of(turn)}, and ended with that job, which must wait "
        "for what it submits."
    )


def _owner_of(turn: Turn) -> int:
    assert turn.owner and turn.owner.job_id
    return turn.owner.job_id
