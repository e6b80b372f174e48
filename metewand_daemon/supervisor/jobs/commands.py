"""The job that runs one command, with its input and its log."""

import asyncio
import os
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from metewand_daemon.dispatch.job_model import Aborted, Ending
from metewand_daemon.protocol.jobs import ExecSpec, JobSpec
from metewand_daemon.store.blobs import Blobs
from metewand_daemon.store.jobs import QueuedJob
from metewand_daemon.store.logs import Logs
from metewand_daemon.supervisor.background import Spawn
from metewand_daemon.supervisor.checkouts import remove_soon
from metewand_daemon.supervisor.deadlines import Deadline
from metewand_daemon.supervisor.jobs.command_output import OutputPipes
from metewand_daemon.supervisor.jobs.exclusive import ExclusiveJob
from metewand_daemon.supervisor.jobs.live_job import Report
from metewand_daemon.supervisor.pools.callers import Caller
from metewand_daemon.supervisor.processes.spawner import Spawner
from metewand_worker.outcomes import Failure

_GRACE_SECONDS = 5  # from SIGTERM to SIGKILL
_PROMISE_SECONDS = 10  # for which a promise of input holds

_BROKEN_INPUT = Failure("setup_failure", "The command's input broke off. Submit it again.")


class ExecJob(ExclusiveJob):
    """Runs one command. Output that its log has no room for is captured as a task's is."""

    def __init__(
        self,
        stored: QueuedJob,
        caller: Caller,
        report: Report,
        spawn: Spawn,
        max_job_time: float | None,
        spawner: Spawner,
        blobs: Blobs,
        logs: Logs,
        private_directory: Path,
    ) -> None:
        super().__init__(stored, caller, report, spawn, max_job_time)
        self._spawner = spawner
        self._blobs = blobs
        self._logs = logs
        self._private_directory = private_directory
        # The blob of an input that comes after submission, or None once none is promised.
        self.late_input: asyncio.Future[str | None] = spawner.loop.create_future()
        self._promise: Deadline | None = None
        self.input_has_begun = False

    async def work(self, spec: JobSpec, clean_up: AsyncExitStack) -> Ending:
        assert isinstance(spec, ExecSpec)
        if spec.directory is None:
            self._private_directory.mkdir()
            clean_up.push_async_callback(remove_soon, self._private_directory)
        directory = spec.directory or str(self._private_directory)
        variables = self.caller.variables(spec.variables)
        log = self._logs.create(self.id)
        clean_up.push_async_callback(asyncio.to_thread, log.close)
        pipes = OutputPipes(spec.merge_output, clean_up)
        files = pipes.files | self._open_input(spec, clean_up)
        words = [*map(os.fsdecode, spec.exact_command)] or spec.command
        process = self._spawner.spawn(
            words,
            variables,
            directory,
            turn_of=self.id,
            files=files,
            surroundings=self.caller.surroundings,
        )
        recording = asyncio.create_task(pipes.record(log, process.ended, self._note_output))
        clean_up.push_async_callback(lambda: recording)
        clean_up.push_async_callback(process.terminate, _GRACE_SECONDS)
        await asyncio.shield(recording)
        if process.status is None:
            message = f'Can\'t run "{spec.command[0]}" in {directory}: {process.error}.'
            return Ending("failed", Failure("setup_failure", message))
        if process.status:
            failure = Failure("command_failure", f"The command {process.how_it_ended}.")
            return Ending("failed", failure, exit_status=process.status)
        return Ending("succeeded", exit_status=0)

    def promise_input(self, has_begun: bool) -> None:
        """Keeps stdin open for a while longer."""
        self.input_has_begun |= has_begun
        if self._promise:
            self._promise.cancel()
            self._promise = Deadline(_PROMISE_SECONDS, self._give_up_input)

    def _note_output(self, past_the_limit: bytes) -> None:
        if past_the_limit:
            self.capture = self.capture or self._spawner.new_capture()
            self.capture.write(past_the_limit)
        self.notify()

    def _open_input(self, spec: ExecSpec, clean_up: AsyncExitStack) -> dict[int, int]:
        if spec.input:
            return {0: clean_up.enter_context(self._blobs.path(spec.input).open("rb")).fileno()}
        if not spec.awaits_input:
            return {}
        self.input_has_begun |= spec.input_has_begun
        reader, writer = os.pipe()
        clean_up.callback(os.close, reader)
        feeding = self._spawn(self._feed_late_input(writer))
        feeding.add_done_callback(lambda _: os.close(writer))
        clean_up.callback(feeding.cancel)
        return {0: reader}

    async def _feed_late_input(self, pipe: int) -> None:
        """Returns once the input is whole. If it can't be, the job ends before the pipe does."""
        self._promise = Deadline(_PROMISE_SECONDS, self._give_up_input)
        try:
            digest = await self.late_input
        finally:
            self._promise.cancel()
            self._promise = None
        is_whole = not (digest or self.input_has_begun)
        if digest:
            with suppress(OSError):
                words = ["cat", str(self._blobs.path(digest))]
                copier = self._spawner.spawn(words, {}, "/", files={1: pipe})
                await copier.gone()
                is_whole = copier.status == 0
        if not is_whole:
            self.report(Aborted(self, Ending("failed", _BROKEN_INPUT)))
            await asyncio.Future()

    def _give_up_input(self) -> None:
        if not self.late_input.done():
            self.late_input.set_result(None)
