"""`check --workers`: load every function, and try each evaluator on its reference cases."""

import json
import math
import shutil
from typing import Any

from metewand_daemon.dispatch.job_model import Ending
from metewand_daemon.planning.commands import placeholders
from metewand_daemon.planning.configurations import default_parameters, reference_dataset
from metewand_daemon.planning.manifest import Implementation, Problem, ReferenceCase
from metewand_daemon.protocol.captures import KeptOutput
from metewand_daemon.protocol.jobs import BuiltDataset, Code
from metewand_daemon.supervisor.runs.datasets import Datasets
from metewand_daemon.supervisor.runs.planned_run import PlannedRun
from metewand_daemon.supervisor.runs.worker_group import StepFailed, WorkerGroup
from metewand_worker import values
from metewand_worker.link import messages
from metewand_worker.outcomes import Failure, FailureCode


class Checker:
    def __init__(
        self, run: PlannedRun, workers: WorkerGroup, datasets: Datasets, outputs: list[KeptOutput]
    ) -> None:
        self._run = run
        self._workers = workers
        self._datasets = datasets
        self._outputs = outputs
        self._faults: list[tuple[str, Failure]] = []
        self._built: dict[str, BuiltDataset] = {}

    async def check(self) -> Ending:
        manifest, spec = self._run.manifest, self._run.spec
        for name, code in spec.generators.items():
            await self._load(f"datasets.{name}", code, manifest.datasets[name].environment)
        for name, code in spec.implementations.items():
            place, entry = f"implementations.{name}", manifest.implementations[name]
            await self._load(place, code, entry.environment)
            self._find_programs(place, entry)
        for name, problem in manifest.problems.items():
            if problem.evaluator:
                place, code = f"problems.{name}.evaluator", spec.evaluators[name]
                await self._load(place, code, problem.evaluator.environment)
        if self._faults:
            return self._ending("setup_failure")
        for name, problem in manifest.problems.items():
            for index, case in enumerate(problem.reference_cases):
                place = f"problems.{name}.reference-cases[{index}]"
                await self._try_case(place, spec.evaluators[name], problem, case)
        return self._ending("evaluator_failure") if self._faults else Ending("succeeded")

    def _ending(self, code: FailureCode) -> Ending:
        message = "\n".join(f"{place}: {fault.message}" for place, fault in self._faults)
        tracebacks = [fault.traceback for _, fault in self._faults if fault.traceback]
        return Ending(
            "failed", Failure(code, message, "\n".join(dict.fromkeys(tracebacks)) or None)
        )

    async def _load(self, place: str, code: Code, environment: str) -> None:
        if code.function:
            await self._ask(place, code, environment, messages.Load(code.function), "prepare")

    def _find_programs(self, place: str, entry: Implementation) -> None:
        """Looks for the programs that come from PATH. `prepare` may be what makes any other."""
        launch = self._run.launch(entry.environment)
        path = ({**self._workers.base_environment, **dict(launch.variables)}).get("PATH")
        for program, *_ in filter(None, (entry.prepare, entry.command)):
            is_on_path = "/" not in program and not placeholders(program)
            if is_on_path and not shutil.which(program, path=path):
                message = f'There is no program "{program}" on PATH.'
                self._faults.append((place, Failure("setup_failure", message)))

    async def _ask(
        self, place: str, code: Code, environment: str, order: messages.Order, phase: str
    ) -> messages.Report | None:
        group, capture = self._workers, self._workers.new_capture()
        report, workers = None, []
        try:
            workers.append(await group.start(self._run.launch(environment), code, capture))
            report = await group.ask(workers[0], order, phase, "setup_failure")
        except StepFailed as failed:
            self._faults.append((place, failed.failure))
        await group.quit(workers)
        capture.keep_in(self._outputs, place)
        return report

    async def _try_case(
        self, place: str, code: Code, problem: Problem, case: ReferenceCase
    ) -> None:
        assert problem.evaluator and code.function
        data, directory = await self._data_of(case)
        parameters = default_parameters(problem.parameters)
        context = messages.ContextFields({}, parameters, 0, problem.semantics, directory)
        result = values.encode(case.result)
        order = messages.Evaluate(code.function, data, result, context, problem.metrics)
        report = await self._ask(place, code, problem.evaluator.environment, order, "evaluate")
        if isinstance(report, messages.Evaluated):
            for difference in _differences(case, report):
                self._faults.append((place, Failure("evaluator_failure", difference)))

    async def _data_of(self, case: ReferenceCase) -> tuple[messages.Value, str]:
        dataset = reference_dataset(self._run.manifest, case)
        if dataset is None:
            return values.encode(case.dataset), "."
        if dataset.id not in self._built:
            self._built[dataset.id] = built = await self._datasets.build(
                self._run, dataset.name, dataset.id, dataset.parameters, dataset.seed.value
            )
            await self._datasets.lay_out({dataset.id: built})
        data = self._datasets.data_of(self._built[dataset.id])
        return data, str(self._datasets.directory_of(dataset.id))


def _differences(case: ReferenceCase, report: messages.Evaluated) -> list[str]:
    metrics = json.loads(report.metrics)
    differences = [
        f'the metric "{name}" is {json.dumps(metrics.get(name))}, not {json.dumps(expected)}.'
        for name, expected in case.expected_metrics.items()
        if name not in metrics or not _is_close(metrics[name], expected)
    ]
    passing = [case.expected_verdict] if case.expected_verdict else ["reached", "not_required"]
    if report.verdict not in passing:
        differences.append(f"the verdict is {report.verdict}, not {' or '.join(passing)}.")
    return differences


def _is_close(actual: Any, expected: Any) -> bool:
    if isinstance(actual, list) and isinstance(expected, list):
        return len(actual) == len(expected) and all(map(_is_close, actual, expected))
    if {type(actual), type(expected)} in ({float}, {float, int}):
        return math.isclose(actual, expected, rel_tol=1e-9, abs_tol=1e-12)
    return bool(actual == expected)
