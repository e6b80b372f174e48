"""Compares the store with what clients were told, and with the traces that the work has left."""

import contextlib
import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.soak.rig import PATIENCE_SECONDS, Rig
from metewand_daemon import Job
from metewand_daemon.protocol.jobs import JobInfo

# What a fault may do to an attempt, and to a job as a whole. A timeout is never among them.
_ATTEMPT_FAILURES = {
    "implementation_crash",
    "evaluator_failure",
    "setup_failure",
    "repeatedly_interrupted",
}
_JOB_FAILURES = {"attempts_failed", "setup_failure", "task_crash", "interrupted", "cancelled"}
_TASKS_AT_ONCE = 2


def run(rig: Rig, order: list[str], inflicted: Counter[str]) -> dict[str, Any]:
    """Audits the store. `order` is the slots of an undisturbed run."""
    jobs = _finish_everything(rig)
    ledger = [json.loads(line) for line in _lines(rig.root / "ledger")]
    starts = Counter(_lines(rig.root / "starts"))
    for name, count in starts.items():
        rig.expect(count == 1, "doubled", f"The task {name} had no retries, and ran {count} times.")
    for entry in ledger:
        _check_promise(rig, entry, jobs.get(entry["job"]), starts)
    overlaps = _lines(rig.root / "overlaps")
    rig.expect(not overlaps, "doubled", f"{len(overlaps)} measurements met a neighbour's command.")

    ends = {"run": Counter[str](), "task": Counter[str]()}
    attempts = Counter[str]()
    for info in jobs.values():
        failure = info.failure
        ends[info.kind][failure.code if failure else info.state] += 1
        rig.expect(info.finished_at, "left", f"Job {info.job} is still {info.state}.")
        is_fair = not failure or failure.code in _JOB_FAILURES
        rig.expect(is_fair, "wrong", f"Job {info.job} ended with {failure}.")
        if info.kind == "run":
            attempts.update(_check_run(rig, info, order))
    _check_blame(rig, ends, attempts, inflicted)
    return {
        "acknowledgements": len(ledger),
        "runs": with_total(ends["run"]),
        "attempts": with_total(attempts),
        "tasks": with_total(ends["task"]),
    }


def with_total(counts: Counter[str]) -> dict[str, int]:
    return {"total": counts.total(), **dict(counts.most_common())}


def wait_for(job: Job) -> JobInfo:
    """Gives the job as it ended, or as it is when patience runs out."""
    with contextlib.suppress(TimeoutError):
        return job.wait(PATIENCE_SECONDS)
    return job.info()


def _lines(path: Path) -> list[str]:
    return path.read_text().splitlines() if path.exists() else []


def _finish_everything(rig: Rig) -> dict[str, JobInfo]:
    """Lets the queue run out, and resumes the foreground runs, as their users would."""
    rig.client.stop_daemon()  # so that no dead client's submission is still on its way in
    rig.daemon.wait()
    rig.start_daemon()
    rig.client.unpause()
    for info in rig.client.jobs(sys.maxsize, ["queued", "running", "interrupted"]):
        job = rig.client.job(info.job)
        ended = wait_for(job)
        if ended.kind == "run" and ended.state == "interrupted":
            job.resume()
            ended = wait_for(job)
        if not ended.finished_at:
            break
    return {info.job: info for info in rig.client.jobs(limit=sys.maxsize)}


def _check_promise(
    rig: Rig, entry: dict[str, Any], info: JobInfo | None, starts: Counter[str]
) -> None:
    if info is None:
        rig.expect(False, "lost", f"An acknowledged job is gone: {entry}")
        return
    job = Job(info.job, rig.client.connect)
    if "state" in entry:
        is_kept = info.state == entry["state"]
    elif "slot" in entry:
        is_kept = (entry["slot"], entry["status"]) in [(a.slot, a.status) for a in job.attempts()]
    elif "value" in entry and info.state == "succeeded":
        has_begun = "name" not in entry or entry["name"] in starts
        is_kept = has_begun and job.result() == entry["value"]
    else:  # a run, or a task with retries, outlasts any interruption
        is_kept = "name" in entry or info.state != "interrupted"
    rig.expect(is_kept, "lost", f"The daemon acknowledged {entry}, and now has {info}.")


def _check_run(rig: Rig, info: JobInfo, order: list[str]) -> list[str]:
    """Checks the run's slots, and returns how each attempt ended."""
    attempts = list(rig.client.job(info.job).attempts())
    slots = [attempt.slot for attempt in attempts]
    rig.expect(len(set(slots)) == len(slots), "doubled", f"Job {info.job} has a slot twice.")
    is_whole = not info.failure or info.failure.code == "attempts_failed"
    expected = order if is_whole else order[: len(slots)]
    rig.expect(slots == expected, "lost", f"Job {info.job} has slots missing or out of order.")
    failures = [attempt.failure for attempt in attempts if attempt.failure]
    for failure in failures:
        rig.expect(failure.code in _ATTEMPT_FAILURES, "wrong", f"Job {info.job} has {failure}.")
    return [failure.code for failure in failures] + [
        "accepted after a cut-off" if attempt.retry_index else "accepted"
        for attempt in attempts
        if not attempt.failure
    ]


def _check_blame(
    rig: Rig, ends: dict[str, Counter[str]], attempts: Counter[str], inflicted: Counter[str]
) -> None:
    """Checks that no more work failed than the faults can have hit while it ran."""
    kills, deletions = inflicted["kill_worker"], inflicted["delete_scratch"]
    crashed = ends["task"]["task_crash"] + ends["task"]["setup_failure"]
    is_explained = crashed <= kills + _TASKS_AT_ONCE * deletions
    rig.expect(is_explained, "lost", f"{crashed} tasks crashed, more than the faults can have hit.")
    codes = _ATTEMPT_FAILURES - {"repeatedly_interrupted"}
    failed = ends["run"]["setup_failure"] + sum(attempts[code] for code in codes)
    rig.expect(failed <= kills, "lost", f"{kills} killed workers failed {failed} steps of runs.")
