"""What a run's lanes work with, once it is set up: datasets, limits and orders."""

import os
from pathlib import Path

from metewand_daemon.dispatch.lanes import Work
from metewand_daemon.planning.commands import fill_in
from metewand_daemon.planning.plan import Candidate, ExperimentPlan
from metewand_daemon.planning.schedule import Slot
from metewand_daemon.protocol.jobs import Code, RunSetup
from metewand_daemon.supervisor.runs.limits import Limits
from metewand_daemon.supervisor.runs.worker_group import Crew
from metewand_worker.link import messages
from metewand_worker.link.messages import ContextFields, Spilled
from metewand_worker.loading.sources import FunctionRef


def dataset_dir(crew: Crew, configuration: str) -> Path:
    """The same in every run, so that a file which holds this path keeps its identity."""
    return crew.datasets_dir / configuration[-24:]


class Materials:
    def __init__(self, crew: Crew, setup: RunSetup) -> None:
        self.crew = crew
        self.site = crew.site
        self.setup = setup
        self._blueprint = blueprint = crew.blueprint
        self._manifest = blueprint.manifest
        self._limits = {
            name: Limits(controls, blueprint.timeouts)
            for name, controls in blueprint.controls.items()
        }
        self._datasets = {
            key: (Spilled(str(self.site.blobs.path(built.data))), str(dataset_dir(crew, key)))
            for key, built in setup.datasets.items()
        }

    def describe(self, experiment: ExperimentPlan, slot: Slot) -> Work:
        candidate = slot.specification.candidate
        name = candidate.implementation
        key = (
            candidate.implementation_definition,
            self._blueprint.spec.implementations[name].sources.digest,
            self._manifest.implementations[name].environment,
            experiment.policy_id,
        )
        has_evaluator = self._manifest.problems[candidate.problem].evaluator is not None
        return Work(experiment, slot, key, has_evaluator)

    def limits_of(self, work: Work) -> Limits:
        return self._limits[work.experiment.name]

    def loops_of(self, work: Work) -> int:
        if work.experiment.policy.timing_scope == "cold_end_to_end":
            return 1  # only the first call is cold
        candidate = work.slot.specification.candidate
        loops = self._manifest.implementations[candidate.implementation].loops
        return self.setup.loops[candidate.id] if loops == "auto" else loops

    def measure_order(
        self, work: Work, loops: int, process_started_ns: int, helper_pids: list[int]
    ) -> messages.Measure:
        candidate = work.slot.specification.candidate
        code = self._blueprint.spec.implementations[candidate.implementation]
        context = self._context(work, candidate.parameters.implementation)
        return messages.Measure(
            function=code.function,
            command=None if code.function else self._command(candidate, code, context),
            data=self._datasets[candidate.dataset_configuration][0],
            context=context,
            timing_scope=work.experiment.policy.timing_scope,
            result_fields=self._manifest.problems[candidate.problem].result,
            is_evaluated=work.has_evaluator,
            loops=loops,
            process_started_ns=process_started_ns,
            helper_pids=helper_pids,
        )

    def evaluate_order(self, work: Work, result: messages.Value) -> messages.Evaluate:
        candidate = work.slot.specification.candidate
        return messages.Evaluate(
            function=function_of(self._blueprint.spec.evaluators[candidate.problem]),
            data=self._datasets[candidate.dataset_configuration][0],
            result=result,
            context=self._context(work, {}),
            metric_fields=self._manifest.problems[candidate.problem].metrics,
        )

    def _context(self, work: Work, parameters: dict[str, object]) -> ContextFields:
        specification = work.slot.specification
        candidate = specification.candidate
        return ContextFields(
            parameters,
            candidate.parameters.problem,
            specification.seed.value,
            self._manifest.problems[candidate.problem].semantics,
            self._datasets[candidate.dataset_configuration][1],
        )

    def _command(
        self, candidate: Candidate, code: Code, context: ContextFields
    ) -> messages.Command:
        entry = self._manifest.implementations[candidate.implementation]
        checkout = self.crew.checkout_of(code).path
        directory = self._blueprint.spec.command_directory
        names = {
            **candidate.parameters.dataset,
            **candidate.parameters.problem,
            **candidate.parameters.implementation,
            "dataset_dir": context.dataset_dir,
            "source_dir": f"{checkout}{code.base}",
            "seed": context.seed,
            "seed32": context.seed % 2**32,
        }

        def spell(word: str) -> str:
            """A word that names a file of the snapshot stands for the snapshot's copy."""
            path = os.path.normpath(os.path.join(code.base, word))
            return f"{checkout}{path}" if path in code.sources.files else fill_in(word, names)

        def words_of(template: list[str]) -> list[str]:
            program, *arguments = template
            is_on_path = "/" not in program  # as in a shell, whatever files there are
            return [
                fill_in(program, names) if is_on_path else spell(program),
                *map(spell, arguments),
            ]

        assert entry.command
        prepare = words_of(entry.prepare) if entry.prepare else None
        return messages.Command(words_of(entry.command), directory, prepare)


def function_of(code: Code) -> FunctionRef:
    assert code.function
    return code.function
