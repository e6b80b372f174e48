"""A run that is set up, as a value, and the orders that its lanes give their workers."""

import functools
import os
from pathlib import Path
from typing import Self

from msgspec.structs import asdict, replace

from metewand_daemon.dispatch.lanes import Work
from metewand_daemon.planning.commands import fill_in
from metewand_daemon.planning.identities import hash_seed, scheduling_seed
from metewand_daemon.planning.plan import Candidate, ExperimentPlan
from metewand_daemon.planning.schedule import Slot
from metewand_daemon.protocol.jobs import Code, RunSetup
from metewand_daemon.supervisor.processes.workers import Launch
from metewand_daemon.supervisor.runs.datasets import Datasets
from metewand_daemon.supervisor.runs.limits import Limits
from metewand_daemon.supervisor.runs.planned_run import PlannedRun
from metewand_worker.link import messages
from metewand_worker.link.messages import ContextFields

# Memory hardly varies, and reading it costs a call, so only a gate has it read in every round.
_WEIGHED_ROUNDS = 3


class PreparedRun(PlannedRun, frozen=True, kw_only=True):
    """A planned run, with the data that was built for it."""

    setup: RunSetup
    limits: dict[str, Limits]  # by experiment
    data: dict[str, messages.Value]  # by dataset configuration, as is the next
    dataset_dirs: dict[str, str]

    @classmethod
    def of(cls, run: PlannedRun, setup: RunSetup, datasets: Datasets) -> Self:
        return cls(
            **asdict(run),
            setup=setup,
            limits={
                name: Limits(it, run.timeouts, bool(run.spec.suites))
                for name, it in run.controls.items()
            },
            data={key: datasets.data_of(built) for key, built in setup.datasets.items()},
            dataset_dirs={key: str(datasets.directory_of(key)) for key in setup.datasets},
        )

    def describe(self, experiment: ExperimentPlan, slot: Slot) -> Work:
        candidate = slot.specification.candidate
        name = candidate.implementation
        if name in self.spec.command_lines:  # whose workers all launch whatever they are given
            return Work(experiment, slot, None, False, is_command=True, is_warmed_once=True)
        code = self.spec.implementations[name]
        key = (
            code.benchmark[0] if code.benchmark else candidate.implementation_definition,
            code.snapshot or code.sources.digest,
            self.manifest.implementations[name].environment,
            None if code.benchmark else experiment.policy_id,  # a suite's differ only in `timeout`
        )
        evaluator = self.manifest.problems[candidate.problem].evaluator
        has_evaluator = evaluator is not None and not self.spec.profile_of
        is_command = code.function is None
        return Work(experiment, slot, key, has_evaluator, is_command, in_suite=bool(code.benchmark))

    def launch_for(self, work: Work, lane: int) -> Launch:
        """Says how to start an implementation. A round has one hash seed, if the user set none."""
        name = work.slot.specification.candidate.implementation
        launch = self.launch(self.manifest.implementations[name].environment, work.experiment, lane)
        if not work.is_paired or work.is_command:
            return launch
        first = self.manifest.experiments[0]  # which a part of the run may not measure
        order_seed = scheduling_seed(self.manifest.name, first.name, first.seed)
        seed = hash_seed(order_seed, work.slot.measurement_index)
        variables = {"PYTHONHASHSEED": str(seed)} | dict(launch.variables)
        return replace(launch, variables=tuple(variables.items()))

    def arguments_of(self, candidate: Candidate) -> messages.Value | None:
        """Gives what a function that is called as a task gets in place of the data."""
        call = self.spec.implementations[candidate.implementation].call
        if not isinstance(call, messages.TaskCall):
            return None
        return messages.Spilled(f"{self.dataset_dirs[candidate.dataset_configuration]}/{call.file}")

    def limits_of(self, work: Work) -> Limits:
        return self.limits[work.experiment.name]

    def loops_of(self, work: Work) -> int:
        if work.experiment.policy.timing_scope == "cold_end_to_end" or work.is_paired:
            return 1  # only the first call is cold, and turns count their own calls
        candidate = work.slot.specification.candidate
        loops = self.manifest.implementations[candidate.implementation].loops
        return self.setup.loops[candidate.id] if loops == "auto" else loops

    def measure_order(
        self,
        work: Work,
        loops: int,
        checkout: Path,
        process_started_ns: int,
        helper_pids: list[int],
    ) -> messages.Measure:
        candidate = work.slot.specification.candidate
        code = self.spec.implementations[candidate.implementation]
        context = self._context(work, candidate.parameters.implementation)
        dataset = self.manifest.datasets[candidate.dataset]
        return messages.Measure(
            function=code.function,
            command=None if code.function else self._command(candidate, code, context, checkout),
            call=code.call,
            data=self.arguments_of(candidate) or self.data[candidate.dataset_configuration],
            has_data=bool(dataset.function or dataset.files),
            context=context,
            timing_scope=work.experiment.policy.timing_scope,
            result_fields=self.manifest.problems[candidate.problem].result,
            is_evaluated=work.has_evaluator,
            loops=loops,
            process_started_ns=process_started_ns,
            helper_pids=helper_pids,
            benchmark=code.benchmark[1] if code.benchmark else None,
            weighs=self._weighs(work),
            profiler=_profiler() if self.spec.profile_of else None,
        )

    def _weighs(self, work: Work) -> bool:
        is_gated = bool(self.spec.gate and self.spec.gate.memory_threshold is not None)
        is_early = work.is_paired and work.slot.measurement_index < _WEIGHED_ROUNDS
        return (is_gated or is_early) and not self.spec.profile_of

    def evaluate_order(self, work: Work, result: messages.Value) -> messages.Evaluate:
        candidate = work.slot.specification.candidate
        function = self.spec.evaluators[candidate.problem].function
        assert function
        return messages.Evaluate(
            function=function,
            data=self.data[candidate.dataset_configuration],
            result=result,
            context=self._context(work, {}),
            metric_fields=self.manifest.problems[candidate.problem].metrics,
        )

    def _context(self, work: Work, parameters: dict[str, object]) -> ContextFields:
        specification = work.slot.specification
        candidate = specification.candidate
        return ContextFields(
            parameters,
            candidate.parameters.problem,
            specification.seed.value,
            self.manifest.problems[candidate.problem].semantics,
            self.dataset_dirs[candidate.dataset_configuration],
        )

    def _command(
        self, candidate: Candidate, code: Code, context: ContextFields, checkout: Path
    ) -> messages.Command:
        entry = self.manifest.implementations[candidate.implementation]
        directory = self.spec.command_directory
        if line := self.spec.command_lines.get(candidate.implementation):
            stdin = f"{context.dataset_dir}/{line.stdin}" if line.stdin else os.devnull
            options = line.ignores_status, line.discards_stdout
            return messages.Command(
                line.words, line.prepare, directory, stdin, self.surroundings, *options
            )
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
            """Fills in a word. One that names a file of the snapshot stands for its copy."""
            path = os.path.normpath(os.path.join(code.base, word))
            return f"{checkout}{path}" if path in code.sources.files else fill_in(word, names)

        def words_of(template: list[str]) -> list[bytes]:
            program, *arguments = template
            is_on_path = "/" not in program  # as in a shell, whatever files there are
            program = fill_in(program, names) if is_on_path else spell(program)
            return [*map(os.fsencode, (program, *map(spell, arguments)))]

        assert entry.command
        prepare = words_of(entry.prepare) if entry.prepare else []
        return messages.Command(words_of(entry.command), prepare, directory)


@functools.cache
def _profiler() -> str:
    """Finds the py-spy that was installed with this daemon."""
    from importlib.metadata import files

    return next(str(it.locate()) for it in files("py-spy") or () if it.name == "py-spy")
