"""A run's specification, read: its plan, and how each of its workers is to be started."""

import os

from msgspec import Struct
from msgspec.structs import replace

from metewand_daemon.cpus import Cpus, read_cpus
from metewand_daemon.dispatch.batches import Stage
from metewand_daemon.planning.encoding import decode_manifest
from metewand_daemon.planning.manifest import Manifest
from metewand_daemon.planning.parts import instances_of
from metewand_daemon.planning.plan import Entries, ExperimentPlan, Plan, entries_used, make_plan
from metewand_daemon.planning.schedule import schedule, schedule_blocks
from metewand_daemon.protocol.jobs import Interpreter, Part, RunSetup, RunSpec
from metewand_daemon.quantities import parse_duration
from metewand_daemon.supervisor import path_checks
from metewand_daemon.supervisor.pools.callers import Caller, variables_or_own
from metewand_daemon.supervisor.processes.workers import Launch
from metewand_daemon.supervisor.runs.controls import Controls
from metewand_worker.lending import MSGSPEC_VARIABLE
from metewand_worker.surroundings import Surroundings


class PlannedRun(Struct, frozen=True, kw_only=True):
    """What is known of a run before anything has been started for it."""

    spec: RunSpec
    surroundings: Surroundings | None  # its submitter's, if it needs them
    added: dict[str, str]  # the variables that it was given by name, which no record may show
    home: dict[str, str]
    manifest: Manifest
    plan: Plan
    entries: Entries
    cpus: Cpus
    controls: dict[str, Controls]  # by experiment
    pythons: dict[str, str]  # by environment, for those that the run uses
    timeouts: dict[str, float]  # `worker-timeouts`, by phase
    msgspecs: dict[str, str] = {}  # directories, for the environments whose Python needs its own

    @property
    def surroundings_of_workers(self) -> Surroundings | None:
        """A worker that only launches commands passes the caller's surroundings on, untouched."""
        return None if self.spec.command_lines else self.surroundings

    def stages(self, built: RunSetup | Part) -> list[Stage]:
        """Puts the slots of all but paired experiments in order, which depends on the data."""
        instances, part = instances_of(built), self.spec.part
        return [
            Stage(
                it, schedule_blocks(it, instances, part.blocks) if part else schedule(it, instances)
            )
            for it in self.plan.experiments
            if it.policy.run_order != "paired"
        ]

    def variables(self, environment: str, experiment: ExperimentPlan | None) -> dict[str, str]:
        submitted = variables_or_own(self.spec.variables)
        declared = self.manifest.environments[environment].environment_variables | self.added
        if self.spec.interpreters.get(environment, Interpreter()).project:
            programs = os.path.dirname(self.pythons[environment])  # its `python` and its scripts
            submitted = submitted | {"PATH": f"{programs}:{submitted.get('PATH', os.defpath)}"}
        if experiment is None:
            return submitted | declared
        return self.controls[experiment.name].variables(submitted, declared)

    def launch(
        self, environment: str, experiment: ExperimentPlan | None = None, lane: int = 0
    ) -> Launch:
        """Says how to start a worker. Without an experiment, no policy's controls apply."""
        variables = self.variables(environment, experiment)
        cpus = self.controls[experiment.name].cpus_of(lane) if experiment else ()
        # Work that has no manifest is the caller's own, and runs as it would in their shell.
        is_suite = self.spec.suites and not self.spec.part  # a cluster's part has no caller
        is_confined = not (self.spec.command_lines or self.spec.command_directory or is_suite)
        if self.surroundings_of_workers:
            inherited = self.surroundings_of_workers.variables.items()
            variables = {os.fsdecode(name): os.fsdecode(it) for name, it in inherited} | variables
            is_confined = False
        variables = variables if is_confined else self.home | variables
        if directory := self.msgspecs.get(environment):
            variables = variables | {MSGSPEC_VARIABLE: directory}
        return Launch(self.pythons[environment], tuple(variables.items()), cpus, is_confined)


def plan_run(spec: RunSpec, caller: Caller | None = None) -> PlannedRun:
    """Expands a run's manifest. That can take seconds, so call it off the loop."""
    manifest, cpus = decode_manifest(spec.manifest), read_cpus()
    plan = Plan(manifest.name, "", []) if spec.check_only else make_plan(manifest, spec.experiments)
    entries = entries_used(manifest, None if spec.check_only else plan)
    if spec.part:  # whose datasets come built
        entries = entries._replace(datasets=set())
    environments = (
        {manifest.implementations[name].environment for name in entries.implementations}
        | {it.environment for name in entries.datasets if (it := manifest.datasets[name]).function}
        | {by.environment for name in entries.problems if (by := manifest.problems[name].evaluator)}
    )
    codes = {
        name: replace(it, sources=spec.sources_of(it)) for name, it in spec.implementations.items()
    }
    limits = manifest.worker_timeouts
    return PlannedRun(
        spec=replace(spec, implementations=codes),
        surroundings=caller.surroundings if caller and spec.needs_surroundings else None,
        added=caller.named(spec.needs_variables) if caller else {},
        home=caller.home if caller else {},
        manifest=manifest,
        plan=plan,
        entries=entries,
        cpus=cpus,
        controls={it.name: Controls(it.policy, it.measured_slots, cpus) for it in plan.experiments},
        pythons={
            name: path_checks.interpreter_path(spec.interpreters.get(name, Interpreter()).python)
            for name in sorted(environments)
        },
        timeouts={
            phase: parse_duration(text)
            for phase in limits.__struct_fields__
            if (text := getattr(limits, phase))
        },
    )
