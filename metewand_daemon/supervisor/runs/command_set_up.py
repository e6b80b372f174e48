"""Runs the `--setup` and `--cleanup` of `time`, around the commands that share them."""

import os

from metewand_daemon.dispatch.lanes import Work
from metewand_daemon.planning.manifest import DEFAULT_ENVIRONMENT
from metewand_daemon.protocol.captures import KeptOutput
from metewand_daemon.supervisor.processes.workers import Worker
from metewand_daemon.supervisor.runs.prepared_run import PreparedRun
from metewand_daemon.supervisor.runs.worker_group import WorkerGroup, report_of
from metewand_worker.link import messages


class CommandSetUp:
    """Has a worker of its own, under which a server that a set-up starts lives to the run's end."""

    def __init__(self, run: PreparedRun, workers: WorkerGroup) -> None:
        self.outputs: list[KeptOutput] = []
        self._run = run
        self._workers = workers
        self._worker: Worker | None = None
        self._setup: list[bytes] = []
        self._cleanup: list[bytes] = []

    async def change_for(self, work: Work | None) -> None:
        """Cleans up and sets up, unless the work has what is set up already. Raises StepFailed."""
        name = work.slot.specification.candidate.implementation if work else ""
        line = self._run.spec.command_lines.get(name)
        wanted = (line.setup, line.cleanup) if line else ([], [])
        if wanted != (self._setup, self._cleanup):
            await self._run_untimed("cleanup", self._cleanup)
            self._setup, self._cleanup = wanted
            await self._run_untimed("setup", self._setup)

    async def _run_untimed(self, role: str, words: list[bytes]) -> None:
        if not words:
            return
        run, capture = self._run, self._workers.new_capture()
        launch = run.launch(DEFAULT_ENVIRONMENT)
        self._worker = self._worker or await self._workers.start(launch, None, capture)
        self._worker.process.capture = capture
        command = messages.Command(
            words, [], run.spec.command_directory, os.devnull, run.surroundings
        )
        try:
            await report_of(self._worker, messages.RunUntimed(command, role), "setup_failure")
        finally:
            capture.keep_in(self.outputs, role)
