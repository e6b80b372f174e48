"""SIGKILL for the daemon, a worker or a client at seeded moments, and the audit afterwards."""

import contextlib
import json
import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import psutil

from benchmarks.soak.rig import MANIFEST, PATIENCE_SECONDS, Rig, wait_until
from metewand_daemon import Job
from metewand_daemon.protocol.jobs import JobInfo

_CLIENTS = 3
_LONGEST_PAUSE_SECONDS = 0.8

# What a kill may do to an attempt, and to a job as a whole.
_ATTEMPT_FAILURES = {
    "implementation_crash",
    "evaluator_failure",
    "setup_failure",
    "repeatedly_interrupted",
}
_JOB_FAILURES = {"attempts_failed", "setup_failure", "task_crash", "interrupted", "cancelled"}


def run(rig: Rig, kills: int, seed: int) -> dict[str, Any]:
    order = [attempt.slot for attempt in rig.client.run(MANIFEST).result()]
    figures: dict[str, Any] = {"kills": _wreak_havoc(rig, kills, random.Random(seed))}
    jobs = _finish_everything(rig)
    ledger = [json.loads(line) for line in (rig.root / "ledger").read_text().splitlines()]
    for entry in ledger:
        _check_promise(rig, entry, jobs.get(entry["job"]))
    figures["quick_tasks"] = _check_streams(rig, ledger, jobs)
    attempts = Counter[str]()
    for info in jobs.values():
        failure = info.failure
        rig.expect(not failure or failure.code in _JOB_FAILURES, f"Job {info.job}: {failure}")
        if info.kind == "run":
            attempts.update(_check_run(rig, info, order))
    ends = (f"{it.kind} {it.failure.code if it.failure else it.state}" for it in jobs.values())
    return figures | {
        "acknowledgements": len(ledger),
        "jobs": dict(sorted(Counter(ends).items())),
        "attempts": attempts,
    }


def _wreak_havoc(rig: Rig, kills: int, chance: random.Random) -> Counter[str]:
    def start_client() -> subprocess.Popen[bytes]:
        arguments = [str(rig.root), str(chance.randrange(2**32))]
        command = [sys.executable, "-m", "benchmarks.soak.submitter", *arguments]
        return subprocess.Popen(command, cwd=Path(__file__).parents[2])

    def kill_client() -> None:
        client = clients.pop(0)
        client.kill()
        rig.expect(client.wait() == -9, "A client ended by itself.")

    clients = [start_client() for _ in range(_CLIENTS)]
    wait_until(lambda: len(rig.client.jobs()) > _CLIENTS)
    victims = Counter[str]()
    for _ in range(kills):
        time.sleep(chance.uniform(0, _LONGEST_PAUSE_SECONDS))
        victim, pick = chance.choice(["daemon", "worker", "client"]), chance.randrange(1000)
        victims[victim] += 1
        if victim == "daemon":
            rig.kill_daemon()
            rig.start_daemon()
        elif victim == "worker":
            _kill_a_worker(rig, pick)
        else:
            kill_client()
            clients.append(start_client())
            rig.client.unpause()  # it may have paused the queue
    while clients:
        kill_client()
    return victims


def _kill_a_worker(rig: Rig, pick: int) -> None:
    (warden,) = rig.daemon.children()

    def hit() -> bool:
        with contextlib.suppress(psutil.NoSuchProcess):
            if workers := warden.children():
                workers[pick % len(workers)].kill()
                return True
        return False

    wait_until(hit)


def _finish_everything(rig: Rig) -> dict[str, JobInfo]:
    """Resumes the foreground runs, as their users would."""
    rig.client.stop_daemon()  # so that no dead client's submission is still on its way in
    rig.daemon.wait()
    rig.start_daemon()
    rig.client.unpause()
    for info in rig.client.jobs(sys.maxsize, ["queued", "running", "interrupted"]):
        job = rig.client.job(info.job)
        ended = job.wait(PATIENCE_SECONDS)
        if ended.kind == "run" and ended.state == "interrupted":
            job.resume()
            job.wait(PATIENCE_SECONDS)
    return {info.job: info for info in rig.client.jobs(limit=sys.maxsize)}


def _check_promise(rig: Rig, entry: dict[str, Any], info: JobInfo | None) -> None:
    if info is None:
        rig.faults.append(f"An acknowledged job is lost: {entry}")
        return
    job = Job(info.job, rig.client.connect)
    if "state" in entry:
        is_kept = info.state == entry["state"]
    elif "slot" in entry:
        is_kept = (entry["slot"], entry["status"]) in [(a.slot, a.status) for a in job.attempts()]
    elif "value" in entry and info.state == "succeeded":
        is_kept = job.result() == entry["value"]
    else:  # a run, or a task with retries, outlasts any interruption
        is_kept = "trace" in entry or "tick" in entry or info.state != "interrupted"
    rig.expect(is_kept, f"The daemon acknowledged {entry}, and now has {info}.")
    if "trace" in entry and Path(entry["trace"]).exists():
        starts = len(Path(entry["trace"]).read_text())
        rig.expect(starts <= 1, f"Job {info.job} had no retries, and started {starts} times.")


def _check_streams(rig: Rig, ledger: list[dict[str, Any]], jobs: dict[str, JobInfo]) -> int:
    """No quick task started twice, and none succeeded without starting."""
    ticks = rig.root / "ticks"
    starts = Counter(ticks.read_text().split() if ticks.exists() else ())
    twice = [name for name, count in starts.items() if count > 1]
    rig.expect(not twice, f"Quick tasks without retries started more than once: {twice}")
    for entry in ledger:
        if "tick" in entry and (info := jobs.get(entry["job"])) and info.state == "succeeded":
            rig.expect(entry["tick"] in starts, f"Job {info.job} succeeded, but never started.")
    return len(starts)


def _check_run(rig: Rig, info: JobInfo, order: list[str]) -> list[str]:
    attempts = list(rig.client.job(info.job).attempts())
    slots = [attempt.slot for attempt in attempts]
    failed_in_set_up = info.failure and info.failure.code == "setup_failure"
    expected = order[: len(slots)] if failed_in_set_up else order
    rig.expect(slots == expected, f"Job {info.job} has slots missing, doubled or out of order.")
    codes = [attempt.failure.code for attempt in attempts if attempt.failure]
    rig.expect(_ATTEMPT_FAILURES.issuperset(codes), f"Job {info.job} has the failures {codes}.")
    return codes + [
        "accepted after a cut-off" if attempt.retry_index else "accepted"
        for attempt in attempts
        if not attempt.failure
    ]
