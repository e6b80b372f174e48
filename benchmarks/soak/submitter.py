"""A client that submits until it is killed, and writes down all that the daemon acknowledged."""

import contextlib
import json
import os
import random
import sys
import time
from pathlib import Path

from benchmarks.soak.rig import MANIFEST, TIMEOUT_SECONDS, WORKLOAD
from metewand_daemon import Client, DaemonUnavailable, Job
from metewand_daemon.errors import StorageError

RETRIES = 1000
STREAM = 400


class Submitter:
    def __init__(self, root: Path, seed: int) -> None:
        self._manifest, self._workload = root / MANIFEST, root / WORKLOAD
        self._chance = random.Random(seed)
        self._client = Client(state_dir=root / "state", start=False)
        self._ledger = os.open(root / "ledger", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def submit_for_ever(self) -> None:
        while True:
            # The second is the refusal of an upload whose file was deleted on its way in.
            with contextlib.suppress(DaemonUnavailable, StorageError):
                self._client.unpause()  # the last daemon may have died during a pause
                self._chance.choice([self._run, self._tasks, self._stream])()
            time.sleep(0.02)

    def _run(self) -> None:
        attached = self._chance.random() < 0.5
        job = self._client.run(self._manifest, attached=attached)
        self._note(job, attached=attached)
        for event in job.events():
            if event.event == "attempt_finished":
                self._note(job, slot=event.slot, status=event.status)
        self._note_end(job)

    def _tasks(self) -> None:
        depth, name = self._chance.randrange(1, 5), os.urandom(8).hex()
        tree = self._client.submit(f"{self._workload}:leaves", depth, retries=RETRIES)
        self._note(tree, value=2**depth)
        once = self._client.submit(f"{self._workload}:untidy", name, timeout=TIMEOUT_SECONDS)
        self._note(once, value=name, name=name)
        self._note_end(tree)
        self._note_end(once)

    def _stream(self) -> None:
        """Submits tasks so quick that they share commits, and changes the queue around them."""
        chance, stream = self._chance, os.urandom(8).hex()
        names = [f"{stream}-{number}" for number in range(STREAM)]
        jobs = self._client.submit_many(
            f"{self._workload}:quick", names, priority=chance.randrange(2), timeout=TIMEOUT_SECONDS
        )
        for job, name in zip(jobs, names, strict=True):
            self._note(job, value=name, name=name)
        for index in sorted(chance.sample(range(STREAM - 1), 4)):
            self._note_end(jobs[index])
            if chance.random() < 0.5:
                jobs[chance.randrange(index, STREAM)].cancel()
            else:
                self._client.pause()
                self._client.unpause()
        self._note_end(jobs[-1])

    def _note_end(self, job: Job) -> None:
        if (state := job.wait().state) != "interrupted":  # which a run may yet recover from
            self._note(job, state=state)

    def _note(self, job: Job, **facts: object) -> None:
        os.write(self._ledger, json.dumps({"job": job.id, **facts}).encode() + b"\n")


if __name__ == "__main__":
    Submitter(Path(sys.argv[1]), int(sys.argv[2])).submit_for_ever()
