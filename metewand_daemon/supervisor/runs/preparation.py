"""What a run settles before it measures: its interpreters, its datasets and its loop counts."""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from metewand_daemon.dispatch.job_model import Ending
from metewand_daemon.protocol.captures import KeptOutput
from metewand_daemon.protocol.jobs import Installed, RunSetup, RunSpec
from metewand_daemon.store import runs
from metewand_daemon.store.blobs import Blobs
from metewand_daemon.store.database import Database
from metewand_daemon.supervisor.checkouts import Checkouts
from metewand_daemon.supervisor.pools.callers import Caller
from metewand_daemon.supervisor.processes.workers import Workers
from metewand_daemon.supervisor.runs.built_code import prefer_build
from metewand_daemon.supervisor.runs.calibration import calibrate, works_to_calibrate
from metewand_daemon.supervisor.runs.check import Checker
from metewand_daemon.supervisor.runs.datasets import Datasets
from metewand_daemon.supervisor.runs.planned_run import PlannedRun, plan_run
from metewand_daemon.supervisor.runs.prepared_run import PreparedRun
from metewand_daemon.supervisor.runs.uv_environments import UvEnvironments
from metewand_daemon.supervisor.runs.worker_group import StepFailed, WorkerGroup
from metewand_worker.link import messages
from metewand_worker.outcomes import Failure

_CHANGES_NAMED = 10


class RunStatus(Struct):
    """What a run is waiting for, and the output of its own that isn't in the store yet."""

    activity: str | None = "its plan"
    outputs: list[KeptOutput] = []


class Preparation:
    """Sets up one run at a time."""

    def __init__(
        self,
        database: Database,
        blobs: Blobs,
        checkouts: Checkouts,
        workers: Workers,
        environments: UvEnvironments,
        datasets_dir: Path,
    ) -> None:
        """`datasets_dir` is the same for all, so that a file which holds it keeps its identity."""
        self._database = database
        self._blobs = blobs
        self._checkouts = checkouts
        self._workers = workers
        self._environments = environments
        self._datasets_dir = datasets_dir

    async def prepare(
        self,
        job: int,
        spec: RunSpec,
        caller: Caller,
        clean_up: AsyncExitStack,
        status: RunStatus,
    ) -> tuple[PreparedRun, WorkerGroup] | Ending:
        """Gives the run and its workers, or its ending if there is nothing to measure."""
        run = await asyncio.to_thread(plan_run, spec, caller)
        workers = WorkerGroup(self._workers, self._checkouts, run, self._datasets_dir)
        datasets = Datasets(self._datasets_dir, self._blobs, workers, status.outputs)
        clean_up.push_async_callback(datasets.close)
        clean_up.push_async_callback(workers.close)
        setup = (await self._database.read(runs.details, job)).setup
        if setup and spec.cluster:
            return PreparedRun.of(run, setup, datasets), workers
        try:
            run = await self._build_environments(run, workers, status)
            status.activity = "its interpreters to start"
            installed = {name: await _describe(run, name, workers) for name in run.pythons}
            if spec.check_only:
                status.activity = "its functions to be checked"
                ending = await Checker(run, workers, datasets, status.outputs).check()
                workers.check_files()
                return ending
            status.activity = "its datasets to be built"
            if setup is None:
                setup = await _settle(run, installed, datasets, workers, status)
                workers.check_files()
                outputs, status.outputs[:] = status.outputs.copy(), []
                await self._database.write(runs.save_setup, job, setup, outputs)
            elif changes := _changes_between(setup.environments, installed):
                return Ending("interrupted", _refusal_to_resume(job, changes))
            else:
                await datasets.lay_out(setup.datasets)
        except StepFailed as failed:
            workers.check_files()
            return Ending("failed", failed.failure)
        return PreparedRun.of(run, setup, datasets), workers

    async def _build_environments(
        self, run: PlannedRun, workers: WorkerGroup, status: RunStatus
    ) -> PlannedRun:
        for name in run.pythons:
            interpreter, entry = run.spec.interpreters.get(name), run.manifest.environments[name]
            if interpreter and interpreter.project:
                status.activity = f'uv to build the environment "{name}"'
                python = await self._environments.provide(name, interpreter, entry)
                workers.rely_on([python])
                spec = await asyncio.to_thread(prefer_build, run.spec, run.manifest, name, python)
                run = replace(run, spec=spec, pythons=run.pythons | {name: python})
            elif interpreter and interpreter.needs_msgspec not in (None, EXTENSION_SUFFIXES[0]):
                status.activity = f'uv to fetch msgspec for the environment "{name}"'
                directory = await self._environments.provide_msgspec(name, interpreter)
                run = replace(run, msgspecs=run.msgspecs | {name: directory})
        return run


async def _describe(run: PlannedRun, environment: str, workers: WorkerGroup) -> Installed:
    try:
        worker = await workers.start(run.launch(environment), None, workers.new_capture())
        report = await workers.ask(worker, messages.Describe(), "hello", "setup_failure")
    except StepFailed as failed:
        raise failed.in_set_up(f'The environment "{environment}" does not work') from None
    assert isinstance(report, messages.Description)
    await workers.quit([worker])
    return Installed(path=run.pythons[environment], python=report.python, packages=report.packages)


async def _settle(
    run: PlannedRun,
    installed: dict[str, Installed],
    datasets: Datasets,
    workers: WorkerGroup,
    status: RunStatus,
) -> RunSetup:
    if part := run.spec.part:
        await datasets.lay_out(part.datasets)
        return RunSetup(environments=installed, datasets=part.datasets, loops=part.loops)
    built = {}
    for experiment in run.plan.experiments:
        for each in experiment.candidates:
            if (configuration := each.dataset_configuration) not in built:
                parameters, seed = each.parameters.dataset, each.dataset_seed.value
                built[configuration] = await datasets.build(
                    run, each.dataset, configuration, parameters, seed
                )
    await datasets.lay_out(built)
    setup = RunSetup(environments=installed, datasets=built)
    prepared, loops = PreparedRun.of(run, setup, datasets), {}
    for candidate, work in works_to_calibrate(prepared).items():
        status.activity = "its loop counts to be calibrated"
        loops[candidate] = await calibrate(prepared, workers, work)
    return replace(setup, loops=loops)


def _changes_between(before: Mapping[str, Installed], now: Mapping[str, Installed]) -> list[str]:
    changes = []
    for name, old in before.items():
        new = now[name]
        if old.python != new.python:
            changes.append(f"{new.path} was Python {old.python} and is {new.python}")
        for package in sorted(old.packages | new.packages):
            was, is_now = (each.packages.get(package, "absent") for each in (old, new))
            if was != is_now:
                changes.append(f"{package} was {was} and is {is_now}")
    return list(dict.fromkeys(changes))


def _refusal_to_resume(job: int, changes: list[str]) -> Failure:
    more = f", and {len(changes) - _CHANGES_NAMED} more" if len(changes) > _CHANGES_NAMED else ""
    return Failure(
        "setup_failure",
        "The run can't go on, since its later attempts would not be comparable with its earlier "
        f"ones: {'; '.join(changes[:_CHANGES_NAMED])}{more}. Undo that and use "
        f"`metewand resume {job}`, or start a new run.",
    )
