"""One go at a run, from its set-up to its last batch. A run that is resumed has several."""

import asyncio
from collections.abc import Callable

import msgspec

from metewand_daemon.planning.parts import instances_of
from metewand_daemon.protocol.jobs import Event, RunSetup
from metewand_daemon.store import runs
from metewand_daemon.store.blobs import Pins
from metewand_daemon.store.jobs import Ending
from metewand_daemon.store.outputs import KeptOutput
from metewand_daemon.supervisor.checkouts import remove_soon
from metewand_daemon.supervisor.runs import datasets
from metewand_daemon.supervisor.runs.batch_driver import Dispatcher
from metewand_daemon.supervisor.runs.built_code import prefer_build
from metewand_daemon.supervisor.runs.calibration import calibrate
from metewand_daemon.supervisor.runs.check import Checker
from metewand_daemon.supervisor.runs.planned_run import Blueprint
from metewand_daemon.supervisor.runs.prepared_run import Materials
from metewand_daemon.supervisor.runs.uv_environments import EnvironmentBuilder
from metewand_daemon.supervisor.runs.worker_group import Crew, StepFailed
from metewand_daemon.supervisor.site import Site
from metewand_worker.outcomes import Failure

_CHANGES_NAMED = 10


class Execution:
    def __init__(self, site: Site, job: int, blueprint: Blueprint) -> None:
        self.activity: str | None = "its set-up"
        self.dispatcher: Dispatcher | None = None
        self.first_position = 0
        self._site = site
        self._job = job
        self._blueprint = blueprint
        self._crew = Crew(site, blueprint)
        self._environments = EnvironmentBuilder(site)
        self._pins = Pins()
        self._outputs: list[KeptOutput] = []
        self._builder = datasets.DatasetBuilder(self._crew, self._pins, self._outputs)

    async def set_up(self) -> RunSetup | Ending:
        """An ending if there is nothing to measure, or if the run can't go on."""
        try:
            return await self._set_up()
        except StepFailed as failed:
            return Ending("failed", failed.failure)

    async def measure(self, settled: RunSetup, emit: Callable[[list[Event], bool], None]) -> bool:
        """False if the event sink failed before the end."""
        self.activity = "its schedule"
        stages = await asyncio.to_thread(self._blueprint.stages, settled)
        bookmark = await self._site.database.write(runs.begin_dispatch, self._job)
        self.activity, self.first_position = None, bookmark.position
        materials = Materials(self._crew, settled)
        self.dispatcher = Dispatcher(self._job, materials, stages, bookmark, emit)
        return await self.dispatcher.run()

    async def wind_up(self, ending: Ending) -> Ending:
        await self._environments.stop()
        await self._crew.disband()
        await remove_soon(self._crew.datasets_dir)
        dispatcher = self.dispatcher
        if dispatcher is None:
            return msgspec.structs.replace(ending, outputs=self._outputs)
        for lane in dispatcher.lanes.values():
            lane.close()
        was_lost = ending.failure is not None and ending.failure.code == "storage_failure"
        return msgspec.structs.replace(
            ending,
            outputs=dispatcher.unfinished_output(),
            cut_off_a_batch=dispatcher.is_in_a_batch or was_lost,
        )

    async def _set_up(self) -> RunSetup | Ending:
        spec, database = self._blueprint.spec, self._site.database
        settled = (await database.read(runs.details, self._job)).setup
        if settled and spec.cluster:
            return settled
        await self._build_environments()
        self.activity = "its interpreters to start"
        environments = await datasets.describe_environments(self._crew)
        if spec.check_only:
            self.activity = "its functions to be checked"
            return await Checker(self._crew, self._builder, self._outputs).check()

        self.activity = "its datasets to be built"
        if settled is None and spec.part is None:
            return await self._settle(RunSetup(environments=environments, datasets={}))
        if settled is None:
            assert spec.part
            built_elsewhere, loops = spec.part.datasets, spec.part.loops
            settled = RunSetup(environments=environments, datasets=built_elsewhere, loops=loops)
            await database.write(runs.save_setup, self._job, settled, [])
        elif changes := datasets.changes_between(settled.environments, environments):
            return Ending("interrupted", _refusal_to_resume(self._job, changes))
        for configuration, built in settled.datasets.items():
            await self._builder.restore(configuration, built)
        return settled

    async def _build_environments(self) -> None:
        blueprint = self._blueprint
        for name in blueprint.pythons:
            interpreter = blueprint.spec.interpreters.get(name)
            if interpreter and interpreter.project:
                self.activity = f'uv to build the environment "{name}"'
                entry = blueprint.manifest.environments[name]
                blueprint.pythons[name] = await self._environments.provide(
                    name, interpreter.project, interpreter.python, entry.groups, entry.extras
                )
                await self._crew.in_thread(prefer_build, blueprint, name)

    async def _settle(self, settled: RunSetup) -> RunSetup:
        for experiment in self._blueprint.plan.experiments:
            for candidate in experiment.candidates:
                if candidate.dataset_configuration not in settled.datasets:
                    built = await self._builder.build_for(candidate)
                    settled.datasets[candidate.dataset_configuration] = built
        self.activity = "its loop counts to be calibrated"
        settled.loops.update(await calibrate(Materials(self._crew, settled), instances_of(settled)))
        outputs, self._outputs[:] = self._outputs.copy(), []
        await self._site.database.write(runs.save_setup, self._job, settled, outputs)
        return settled


def _refusal_to_resume(job: int, changes: list[str]) -> Failure:
    more = f", and {len(changes) - _CHANGES_NAMED} more" if len(changes) > _CHANGES_NAMED else ""
    return Failure(
        "setup_failure",
        "The run can't go on, since its later attempts would not be comparable with its earlier "
        f"ones: {'; '.join(changes[:_CHANGES_NAMED])}{more}. Undo that and use "
        f"`metewand resume {job}`, or start a new run.",
    )
