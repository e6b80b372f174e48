"""A run's specification, read: its plan, and how each of its workers is to be started."""

import os

from metewand_daemon.dispatch.batches import Stage
from metewand_daemon.planning.manifest import decode_manifest
from metewand_daemon.planning.parts import instances_of
from metewand_daemon.planning.plan import ExperimentPlan, Plan, make_plan
from metewand_daemon.planning.schedule import schedule, schedule_blocks
from metewand_daemon.protocol.jobs import Interpreter, Part, RunSetup, RunSpec
from metewand_daemon.quantities import parse_duration
from metewand_daemon.supervisor import path_checks
from metewand_daemon.supervisor.jobs.machine_lock import HELD_VARIABLE
from metewand_daemon.supervisor.pools.runtimes import variables_or_own
from metewand_daemon.supervisor.processes.cpus import usable_cpus
from metewand_daemon.supervisor.processes.workers import Launch
from metewand_daemon.supervisor.runs.controls import Controls


class Blueprint:
    """Making one plans the run, so it is made off the loop."""

    def __init__(self, spec: RunSpec) -> None:
        self.spec = spec
        self.manifest = decode_manifest(spec.manifest)
        self.plan = (
            Plan(self.manifest.name, "", [])
            if spec.check_only
            else make_plan(self.manifest, spec.experiments)
        )
        cpus = usable_cpus()
        self.controls = {
            experiment.name: Controls(experiment.policy, experiment.measured_slots, cpus)
            for experiment in self.plan.experiments
        }
        self.pythons = {
            name: path_checks.interpreter_path(spec.interpreters.get(name, Interpreter()).python)
            for name in self.environments()
        }
        limits = self.manifest.worker_timeouts
        self.timeouts = {
            phase: parse_duration(text)
            for phase in limits.__struct_fields__
            if (text := getattr(limits, phase))
        }

    def stages(self, built: RunSetup | Part) -> list[Stage]:
        instances, part = instances_of(built), self.spec.part
        return [
            Stage(
                it, schedule_blocks(it, instances, part.blocks) if part else schedule(it, instances)
            )
            for it in self.plan.experiments
        ]

    def entries(self) -> tuple[set[str], set[str], set[str]]:
        """The datasets, problems and implementations that the job uses."""
        manifest = self.manifest
        if self.spec.check_only:
            return set(manifest.datasets), set(manifest.problems), set(manifest.implementations)
        used = [each for experiment in self.plan.experiments for each in experiment.candidates]
        return (
            set() if self.spec.part else {each.dataset for each in used},  # a part's come built
            {each.problem for each in used},
            {each.implementation for each in used},
        )

    def environments(self) -> list[str]:
        manifest = self.manifest
        datasets, problems, implementations = self.entries()
        return sorted(
            {manifest.implementations[name].environment for name in implementations}
            | {it.environment for name in datasets if (it := manifest.datasets[name]).function}
            | {by.environment for name in problems if (by := manifest.problems[name].evaluator)}
        )

    def variables(self, environment: str, experiment: ExperimentPlan | None) -> dict[str, str]:
        submitted = variables_or_own(self.spec.variables)
        declared = self.manifest.environments[environment].environment_variables
        if self.spec.interpreters.get(environment, Interpreter()).project:
            programs = os.path.dirname(self.pythons[environment])  # its `python` and its scripts
            submitted = submitted | {"PATH": f"{programs}:{submitted.get('PATH', os.defpath)}"}
        if experiment is None:
            return submitted | declared
        return self.controls[experiment.name].variables(submitted, declared)

    def launch(
        self, environment: str, experiment: ExperimentPlan | None = None, lane: int = 0
    ) -> Launch:
        """Without an experiment, no policy's controls apply."""
        variables = self.variables(environment, experiment) | {HELD_VARIABLE: "1"}
        cpus = self.controls[experiment.name].cpus_of(lane) if experiment else ()
        return Launch(self.pythons[environment], tuple(variables.items()), cpus, is_confined=True)
