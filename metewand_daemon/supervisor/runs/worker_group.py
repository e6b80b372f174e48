"""All the workers of one run, so that none outlives it."""

import asyncio
import errno
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from pathlib import Path

from metewand_daemon.protocol.captures import Capture
from metewand_daemon.protocol.jobs import Code
from metewand_daemon.supervisor.checkouts import Checkout, Checkouts
from metewand_daemon.supervisor.processes.workers import Launch, Worker, WorkerLost, Workers
from metewand_daemon.supervisor.runs.limits import bounded, phase_limit
from metewand_daemon.supervisor.runs.planned_run import PlannedRun
from metewand_daemon.supervisor.state.file_watcher import Watch
from metewand_worker.link import messages
from metewand_worker.outcomes import Failure, FailureCode


class StepFailed(Exception):
    """A worker did not do what it was ordered to. `report` is its own account, if it gave one."""

    def __init__(self, failure: Failure, report: messages.Failed | None = None) -> None:
        self.failure = failure
        self.report = report

    def in_set_up(self, what: str) -> "StepFailed":
        """Makes the failure of the whole run, of which this is the cause."""
        cause = self.failure
        return StepFailed(Failure("setup_failure", f"{what}: {cause.message}", cause.traceback))


class WorkerGroup:
    def __init__(
        self,
        workers: Workers,
        checkouts: Checkouts,
        run: PlannedRun,
        datasets_dir: Path,
    ) -> None:
        self.new_capture = workers.new_capture
        self.base_environment = workers.spawner.base_environment
        self._workers = workers
        self._losses_before = workers.losses
        self._watches: list[Watch] = []
        self._checkouts = checkouts
        self._run = run
        self._timeouts = run.timeouts
        self._datasets_dir = datasets_dir
        self._members: set[Worker] = set()
        self._spares: defaultdict[Launch, deque[Worker]] = defaultdict(deque)
        self._has_room_for_spares = True
        self._held: dict[int, Checkout] = {}  # by the id of their `Sources`, which the spec holds
        # Those of suites, by digest, each with the last worker to use it. None is one that starts.
        self._writable: defaultdict[str, dict[Checkout, Worker | None]] = defaultdict(dict)

    def checkout_of(self, code: Code) -> Checkout:
        if id(code.sources) not in self._held:
            self._held[id(code.sources)] = self._checkouts.of(code.sources)
        return self._held[id(code.sources)]

    def _reserve_checkout(self, code: Code) -> Checkout:
        """Gives a suite a checkout to write in: a new one, or one whose last worker has ended."""
        users = self._writable[code.sources.digest]
        free = (it for it, user in users.items() if user and user.process.ended.done())
        checkout = next(free, None) or self._checkouts.new(code.sources, is_writable=True)
        users[checkout] = None
        return checkout

    def rely_on(self, paths: Iterable[str | Path]) -> None:
        """Has `check_files` look after these files too. Any thread may call it."""
        self._watches.append(self._workers.state_dir.watcher.watch(paths))

    def check_files(self) -> None:
        """Raises FileNotFoundError if a file has gone that the work so far may have needed."""
        state_dir = self._workers.state_dir
        state_dir.watcher.catch_up()
        if self._workers.losses > self._losses_before or any(it.is_lost for it in self._watches):
            raise FileNotFoundError(errno.ENOENT, "its files were deleted", state_dir.scratch)

    async def start(
        self, launch: Launch, code: Code | None, capture: Capture, spares: int | None = 0
    ) -> Worker:
        """Gives a new interpreter with `code` installed.

        If one has to be started, `spares` more are started with it, on CPUs that would be idle.
        They run no user code until their turn, and are all asleep before this returns.
        With None, no spare is taken either: the process starts now, as a cold start's clock needs.
        """
        checkout = None
        if code:
            checkout = self._reserve_checkout(code) if code.benchmark else self.checkout_of(code)
            await checkout.make()  # before that clock starts
        waiting = deque() if spares is None else self._spares[launch]
        while waiting and waiting[0].process.ended.done():
            self._members.discard(waiting.popleft())
        try:
            if not waiting:
                waiting += await self._start_with_spares(launch, spares or 0)
            worker = waiting.popleft()
            worker.process.capture = capture
            if checkout and code and code.benchmark:
                self._writable[code.sources.digest][checkout] = worker
            spec = self._run.spec
            directory = None if spec.command_lines else spec.command_directory
            is_local = bool(directory) and not spec.gate  # each side reads its own `__file__`
            await worker.install(
                checkout, [str(self._datasets_dir)], is_local=is_local, directory=directory
            )
        except WorkerLost as lost:
            message = f"The worker {lost.how}."
            raise StepFailed(lost.kill_reason or Failure("setup_failure", message)) from None
        return worker

    async def ask(
        self, worker: Worker, order: messages.Order, phase: str, crash: FailureCode
    ) -> messages.Report:
        """Gives an order that `worker-timeouts` bounds under the name `phase`."""
        with bounded(worker, phase_limit(self._timeouts, phase)):
            return await report_of(worker, order, crash)

    async def quit(self, workers: Sequence[Worker]) -> None:
        timeout = self._timeouts.get("shutdown")
        await asyncio.gather(*(worker.quit(timeout) for worker in workers))
        self._members.difference_update(workers)

    async def close(self) -> None:
        """Kills those that are left, and waits until they are gone."""
        for worker in self._members:
            worker.process.kill()
        while self._members:
            await self._members.pop().gone()
        self._held.clear()
        self._writable.clear()
        self._watches.clear()

    async def _start_with_spares(self, launch: Launch, spares: int) -> list[Worker]:
        """Starts workers. Once one fails, there are no spares, which might use up the processes."""
        new = [self._add(launch) for _ in range(1 + spares * self._has_room_for_spares)]
        greetings = (worker.greet(self._timeouts.get("hello")) for worker in new)
        errors = await asyncio.gather(*greetings, return_exceptions=True)
        if any(errors):
            self._has_room_for_spares = False
            await asyncio.gather(*(spare.process.stop() for spare in new[1:]))
        if errors[0]:
            raise errors[0]
        return new

    def _add(self, launch: Launch) -> Worker:
        worker = self._workers.start(launch, caller=self._run.surroundings_of_workers)
        self._members.add(worker)
        return worker


async def report_of(worker: Worker, order: messages.Order, crash: FailureCode) -> messages.Report:
    """Gives an order and awaits its report. `crash` is the code if the worker dies first."""
    try:
        report = await worker.ask(order)
    except WorkerLost as lost:
        raise StepFailed(lost.kill_reason or Failure(crash, f"The worker {lost.how}.")) from None
    if worker.kill_reason:  # killed just as it answered, which the next attempt must not pay for
        await worker.gone()
        raise StepFailed(worker.kill_reason)
    if isinstance(report, messages.Failed):
        raise StepFailed(report.failure, report)
    return report
