"""A worker's life: say hello, then carry out one order after another."""

import atexit
import contextlib
import gc
import io
import os
import sys
import threading
from typing import TYPE_CHECKING, NoReturn

from metewand_worker import import_variables
from metewand_worker.link import messages, shared_status
from metewand_worker.link.connection import Link
from metewand_worker.link.messages import Done, Failed, Order, Report
from metewand_worker.loading import importer
from metewand_worker.loading.sources import FunctionRef
from metewand_worker.measuring.failures import OrderFailed, blamed_on
from metewand_worker.outcomes import FailureCode
from metewand_worker.private_directory import PrivateDirectory
from metewand_worker.process_state import ProcessState, has_children
from metewand_worker.tasks import resource_tracker
from metewand_worker.tasks.frames import JOBLIB_OPTION
from metewand_worker.tasks.runner import Runner
from metewand_worker.values import spill
from metewand_worker.version import PROTOCOL_VERSION, VERSION

if TYPE_CHECKING:
    from metewand_worker.measuring.implementation import LoadedImplementation


def serve(socket: str, name: str, outbox: str, owner: str) -> NoReturn:
    """Connects to the supervisor, and carries out its orders until one says to quit."""
    if owner == "run":  # now, while a spare waits anyway. A pool's worker never measures.
        import metewand_worker.measuring.implementation  # noqa: F401
    handler = OrderHandler(shared_status.SharedStatus(shared_status.DESCRIPTOR), Link(socket, name))
    spill.use_outbox(outbox)
    report: Report = messages.Greeting(PROTOCOL_VERSION, VERSION)
    while True:
        handler.link.send(report)
        if isinstance(report, messages.Finished):
            handler.baseline.restore()  # while the result is on its way
        order = handler.link.receive()
        try:
            report = handler.carry_out(order)
        except OrderFailed as refusal:
            report = Failed(refusal.failure, refusal.timing)


class OrderHandler:
    """Carries out orders, and holds what lasts from one to the next."""

    def __init__(self, status: shared_status.SharedStatus, link: Link) -> None:
        self.link = link
        self._status = status
        self._private_directory = PrivateDirectory()
        self._pools: list[str] = []
        self._implementation: LoadedImplementation | None = None
        self._evaluators: set[FunctionRef] = set()
        self._take_baseline()

    def carry_out(self, order: Order) -> Report:
        match order:
            case messages.RunTask():
                if order.initializer:
                    if failure := self._runner.initialize(order):
                        return messages.Finished(failure, False)
                    self._take_baseline()
                    self._runner.keeps_processes = has_children()
                    order.directory = None
                return self._runner.run_from_pool(order)
            case messages.Measure():
                return self._measure(order)
            case messages.RunUntimed():
                from metewand_worker.measuring.commands import run_untimed

                run_untimed(order.command, order.role)
            case messages.Reset():
                if self._implementation:
                    self._implementation.reset()
                self._clean_up("implementation_failure")
            case messages.Evaluate():
                return self._evaluate(order)
            case messages.Materialize():
                from metewand_worker.measuring.evaluation import materialize

                return materialize(order)
            case messages.Install():
                self._pools[:] = order.pools
                if order.arguments is not None:
                    sys.argv[:] = map(os.fsdecode, order.arguments or sys.argv)
                    import_variables.watch(lambda *change: self._runner.keep_variable(*change))
                    resource_tracker.disable()
                if order.sources:
                    importer.install(
                        order.sources, order.checkout, order.bytecode_dir, order.is_local
                    )
                    for directory in (os.getcwd(), *order.importable):
                        importer.allow(directory)
                    if order.sources.subprocess_roots:
                        self._take_baseline()
                if order.directory:
                    with blamed_on("setup_failure"):
                        os.chdir(order.directory)
                    self._take_baseline()
                if JOBLIB_OPTION in sys._xoptions:
                    with contextlib.suppress(ImportError):  # a remote daemon may lack joblib
                        from metewand_worker.tasks.joblib_backend import make_default

                        make_default()
            case messages.Load(suite=suite) if suite:
                from metewand_worker.suites.orders import serve_suite

                serve_suite(suite, self.link, self._status)
                _exit()
            case messages.Load():
                from metewand_worker.measuring.implementation import load_implementation

                load_implementation(order.function)
                self._take_baseline()
            case messages.Describe():
                return _describe()
            case messages.Quit():
                with contextlib.suppress(OSError):
                    os.chdir(self._runner.directory or ".")  # for `atexit` handlers
                _exit()
        return Done()

    def _take_baseline(self) -> None:
        """Records the state that resets go back to: again after an import, which happens once."""
        self._private_directory.keep_contents()
        self.baseline = ProcessState()
        self._runner = Runner(self.link, self._status, self.baseline, self._pools)

    def _measure(self, order: messages.Measure) -> Report:
        self._status.enter(shared_status.Phase.SET_UP)
        if order.resets_first:
            self._clean_up("implementation_failure")
        if order.command:
            from metewand_worker.measuring.commands import measure_command

            return measure_command(order.command, order.is_evaluated, self._status)
        if self._implementation is None:
            from metewand_worker.measuring.implementation import LoadedImplementation

            assert order.function
            self._implementation = LoadedImplementation(order.function, self._status)
            self._take_baseline()
        return self._implementation.measure(order, self.link, self._runner.exchange)

    def _evaluate(self, order: messages.Evaluate) -> Report:
        from metewand_worker.measuring.evaluation import evaluate

        self._clean_up("evaluator_failure")
        if order.function not in self._evaluators:
            with blamed_on("evaluator_failure"):
                importer.load(order.function)
            self._evaluators.add(order.function)
            self._take_baseline()
        return evaluate(order)

    def _clean_up(self, blame: FailureCode) -> None:
        with blamed_on(blame, "Can't empty the private directory: "):
            self.baseline.restore()
            self._private_directory.empty()


def _exit() -> NoReturn:
    """Exits as the interpreter would, but doesn't wait for threads that user code left running."""
    # Executors stop their processes here, and `multiprocessing` waits for those in `atexit`.
    for handler in reversed(getattr(threading, "_threading_atexits", ())):
        with contextlib.suppress(Exception):
            handler()
    atexit._run_exitfuncs()
    gc.unfreeze()
    buffered = io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom
    for file in [each for each in gc.get_objects() if issubclass(type(each), buffered)]:
        with contextlib.suppress(OSError, ValueError):
            file.flush()
    os._exit(0)


def _describe() -> messages.Description:
    """Lists the installed versions by their metadata folders' names, far quicker than reading."""
    packages: dict[str, str] = {}
    for directory in reversed(list(filter(os.path.isdir, sys.path))):
        for entry in os.listdir(directory):
            stem, _, suffix = entry.rpartition(".")
            if suffix in ("dist-info", "egg-info") and "-" in stem:
                name, version = stem.split("-")[:2]
                packages[name.lower().replace("_", "-")] = version
    return messages.Description(sys.version, dict(sorted(packages.items())))
