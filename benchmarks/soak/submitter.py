"""A client that submits until it is killed, and writes down all that the daemon acknowledged."""

import contextlib
import json
import os
import random
import sys
import time
from pathlib import Path

from benchmarks.soak.rig import MANIFEST, WORKLOAD
from metewand_daemon import Client, DaemonUnavailable, Job

RETRIES = 1000
STREAM = 400


class Submitter:
    def __init__(self, root: Path, seed: int) -> None:
        self._root = root
        self._chance = random.Random(seed)
        self._client = Client(state_dir=root / "state", start=False)
        self._ledger = os.open(root / "ledger", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def submit_for_ever(self) -> None:
        while True:
            with contextlib.suppress(DaemonUnavailable):
                self._client.unpause()  # the last daemon may have died during a pause
                self._chance.choice([self._run, self._tasks, self._stream])()
            time.sleep(0.02)

    def _run(self) -> None:
        attached = self._chance.random() < 0.5
        job = self._client.run(MANIFEST, attached=attached)
        self._note(job, attached=attached)
        for event in job.events():
            if event.event == "attempt_finished":
                self._note(job, slot=event.slot, status=event.status)
        self._note_end(job)

    def _tasks(self) -> None:
        depth, trace = self._chance.randrange(1, 5), f"{self._root}/trace-{os.urandom(8).hex()}"
        tree = self._client.submit(f"{WORKLOAD}:leaves", depth, retries=RETRIES)
        self._note(tree, value=2**depth)
        once = self._client.submit(f"{WORKLOAD}:mark", trace)
        self._note(once, value=trace, trace=trace)
        self._note_end(tree)
        self._note_end(once)

    def _stream(self) -> None:
        """Quick tasks, which start without a commit each, while the queue changes around them."""
        chance, name = self._chance, os.urandom(8).hex()
        ticks = [f"{self._root}/ticks {name}-{number}" for number in range(STREAM)]
        jobs = self._client.submit_many(f"{WORKLOAD}:tick", ticks, priority=chance.randrange(2))
        for job, tick in zip(jobs, ticks, strict=True):
            self._note(job, value=tick, tick=tick.split()[-1])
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
