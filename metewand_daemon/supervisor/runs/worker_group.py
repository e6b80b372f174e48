"""All the workers of one run, so that none outlives it."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, TypeVarTuple

from metewand_daemon.protocol.jobs import Code
from metewand_daemon.store.outputs import Capture
from metewand_daemon.supervisor.checkouts import Checkout
from metewand_daemon.supervisor.processes.workers import Launch, Worker, WorkerLost
from metewand_daemon.supervisor.runs.limits import bounded, phase_limit
from metewand_daemon.supervisor.site import Site
from metewand_worker.link import messages
from metewand_worker.outcomes import Failure, FailureCode

if TYPE_CHECKING:
    from metewand_daemon.supervisor.runs.planned_run import Blueprint

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class StepFailed(Exception):
    def __init__(self, failure: Failure, report: messages.Failed | None = None) -> None:
        self.failure = failure
        self.report = report


class Crew:
    def __init__(self, site: Site, blueprint: "Blueprint") -> None:
        self.site = site
        self.blueprint = blueprint
        self.datasets_dir = site.state_dir.scratch / "datasets"
        self._workers: set[Worker] = set()
        self._spares: defaultdict[Launch, deque[Worker]] = defaultdict(deque)
        self._file_work: asyncio.Future[Any] | None = None
        self._checkouts: dict[int, Checkout] = {}

    def checkout_of(self, code: Code) -> Checkout:
        if id(code) not in self._checkouts:
            self._checkouts[id(code)] = self.site.checkouts.of(code.sources)
        return self._checkouts[id(code)]

    async def in_thread(self, work: Callable[[*Ts], T], *arguments: *Ts) -> T:
        """File work that `disband` waits for, since a thread can't be cancelled."""
        self._file_work = asyncio.get_running_loop().run_in_executor(None, work, *arguments)
        result: T = await asyncio.shield(self._file_work)
        return result

    async def hire(
        self, launch: Launch, code: Code | None, capture: Capture, spares: int | None = 0
    ) -> Worker:
        """A new interpreter with `code` installed.

        If one has to be started, `spares` more are started with it, on CPUs that would be idle.
        They run no user code until they are hired, and are all asleep before this returns.
        With None, no spare is taken either: the process starts now, as a cold start's clock needs.
        """
        checkout = self.checkout_of(code) if code else None
        if checkout:
            await checkout.make()  # before that clock starts
        waiting = deque() if spares is None else self._spares[launch]
        while waiting and waiting[0].process.ended.done():
            self._workers.discard(waiting.popleft())
        try:
            if not waiting:
                started = [self._start(launch) for _ in range(1 + (spares or 0))]
                await _greet(started, self.blueprint.timeouts.get("hello"))
                waiting += started
            worker = waiting.popleft()
            worker.process.capture = capture
            await worker.install(checkout, [str(self.datasets_dir)])
        except WorkerLost as lost:
            message = f"The worker {lost.how}."
            raise StepFailed(lost.kill_reason or Failure("setup_failure", message)) from None
        return worker

    async def ask(
        self, worker: Worker, order: messages.Order, phase: str, crash: FailureCode
    ) -> messages.Report:
        """Gives an order that `worker-timeouts` bounds under the name `phase`."""
        with bounded(worker, phase_limit(self.blueprint.timeouts, phase)):
            return await report_of(worker, order, crash)

    async def dismiss(self, workers: Sequence[Worker]) -> None:
        timeout = self.blueprint.timeouts.get("shutdown")
        await asyncio.gather(*(worker.quit(timeout) for worker in workers))
        self._workers.difference_update(workers)

    async def disband(self) -> None:
        for worker in self._workers:
            worker.process.kill()
        for worker in list(self._workers):
            await worker.gone()
        if self._file_work:
            await asyncio.gather(self._file_work, return_exceptions=True)

    def _start(self, launch: Launch) -> Worker:
        worker = self.site.workers.start(launch, self.site.new_capture())
        self._workers.add(worker)
        return worker


async def _greet(workers: list[Worker], timeout: float | None) -> None:
    """Only the first must arrive. A spare that doesn't is never hired."""
    greetings = await asyncio.gather(
        *(worker.greet(timeout) for worker in workers), return_exceptions=True
    )
    if isinstance(greetings[0], BaseException):
        for spare in workers:
            spare.process.kill()
        raise greetings[0]


async def report_of(worker: Worker, order: messages.Order, crash: FailureCode) -> messages.Report:
    try:
        report = await worker.ask(order)
    except WorkerLost as lost:
        raise StepFailed(lost.kill_reason or Failure(crash, f"The worker {lost.how}.")) from None
    if worker.kill_reason:  # condemned just as it answered, which the next attempt must not pay for
        await worker.gone()
        raise StepFailed(worker.kill_reason)
    if isinstance(report, messages.Failed):
        raise StepFailed(report.failure, report)
    return report
