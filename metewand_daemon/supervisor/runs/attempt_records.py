"""Makes an attempt's record, with its provenance, from a lane's outcome."""

import functools
import hashlib
import os
import platform
from pathlib import Path

import msgspec
from msgspec.structs import replace

from metewand_daemon.dispatch.batches import Batch
from metewand_daemon.dispatch.lanes import Outcome, Work
from metewand_daemon.planning import identities
from metewand_daemon.planning.parts import artifact_of
from metewand_daemon.planning.plan import ExperimentPlan
from metewand_daemon.planning.schedule import SCHEDULING_POLICY_VERSION, warmup_slot_id
from metewand_daemon.planning.twins import twin_name
from metewand_daemon.protocol import records
from metewand_daemon.protocol.records import Attempt, Enforcement, Environment, Host
from metewand_daemon.supervisor.runs.prepared_run import PreparedRun
from metewand_worker.version import VERSION


class AttemptRecords:
    def __init__(self, run: PreparedRun, daemon_id: str) -> None:
        self._run = run
        self._daemon_id = daemon_id
        gate = run.spec.gate  # a benchmark that its revision lacks need not run there
        self._excused = {twin_name(it, gate.revision) for it in gate.added} if gate else set()
        self._artifacts = {key: artifact_of(it) for key, it in run.setup.datasets.items()}
        self._surroundings: dict[
            tuple[str, str], tuple[Host, Environment, dict[str, Enforcement]]
        ] = {}

    def make(
        self, batch: Batch, lane: int, outcome: Outcome, started_at: float, finished_at: float
    ) -> Attempt:
        work, measurement = batch.works[lane], outcome.measurement
        slot, specification = work.slot, work.slot.specification
        candidate, experiment = specification.candidate, work.experiment
        host, environment, controls = self._surroundings_of(experiment, candidate.implementation)
        failure = measurement.failure
        if failure and candidate.implementation in self._excused:
            failure = replace(failure, code="skipped")
        context = records.Provenance(
            execution_semantics_version=records.EXECUTION_SEMANTICS_VERSION,
            execution_policy=experiment.policy_record,
            concurrency=records.Concurrency(
                max_concurrency=experiment.policy.max_concurrency,
                batch_index=batch.index,
                lane_index=0 if work.is_paired else lane,  # one runs at a time
                batch_size=1 if work.is_paired else len(batch.works),
            ),
            scheduling=records.Scheduling(
                run_order=experiment.policy.run_order,
                policy_version=SCHEDULING_POLICY_VERSION,
                seed=experiment.scheduling_seed,
                block_priority=slot.block_priority,
                slot_priority=slot.priority,
                block=slot.block,
            ),
            worker_reuse=records.WorkerReuse(outcome.process, _warm_ups(work, outcome)),
            sources=self._run.spec.implementations[candidate.implementation].sources.digest,
            controls=controls,
            host=host,
            environment=environment,
            dataset_artifact=self._artifacts[candidate.dataset_configuration],
            pinned_cpus=list(self._run.controls[experiment.name].cpus_of(lane)) or None,
            noise=measurement.noise,
            started_at=started_at,
            finished_at=max(started_at, finished_at),
        )
        return Attempt(
            id=identities.attempt_id(slot.id, batch.retry_index),
            slot=slot.id,
            observation_slot=slot.observation_slot,
            specification=specification.id,
            candidate=candidate.id,
            retry_index=batch.retry_index,
            experiment=experiment.name,
            case=candidate.case,
            dataset=candidate.dataset,
            problem=candidate.problem,
            implementation=candidate.implementation,
            parameters=candidate.parameters,
            implementation_repetition=specification.implementation_repetition,
            measurement_index=slot.measurement_index,
            seed=specification.seed.value,
            status=records.status_of(failure.code if failure else None),
            failure=failure,
            completion=measurement.completion,
            metrics=measurement.metrics,
            timing=measurement.timing,
            context=context,
        )

    def _surroundings_of(
        self, experiment: ExperimentPlan, implementation: str
    ) -> tuple[Host, Environment, dict[str, Enforcement]]:
        key = experiment.name, implementation
        if key not in self._surroundings:
            name = self._run.manifest.implementations[implementation].environment
            installed = self._run.setup.environments[name]
            variables = self._run.variables(name, experiment)
            shown = variables | dict.fromkeys(self._run.added, "(hidden)")
            packages = hashlib.sha256(msgspec.json.encode(installed.packages)).hexdigest()
            self._surroundings[key] = (
                _host(self._daemon_id, installed.python.split()[0]),
                Environment(name, installed.path, shown, packages),
                self._run.controls[experiment.name].record(variables),
            )
        return self._surroundings[key]


def _warm_ups(work: Work, outcome: Outcome) -> list[records.WarmUp]:
    return [
        records.WarmUp(
            slot=warmup_slot_id(work.experiment, work.slot.specification, index),
            warmup_index=index,
            status="failed" if use.failure else "accepted",
            timed_wall_time_ns=use.timing.timed_wall_time_ns,
            first_call_ns=use.timing.first_call_ns,
        )
        for index, use in enumerate(outcome.warm_ups)
    ]


def _host(daemon: str, python: str) -> Host:
    return Host(
        name=platform.node(),
        daemon=daemon,
        cpu=_cpu_model(),
        cpu_count=len(os.sched_getaffinity(0)),
        memory_bytes=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        kernel=f"{platform.system()} {platform.release()}",
        python=python,
        metewand=VERSION,
    )


@functools.cache
def _cpu_model() -> str:
    """Names the CPU. Arm kernels give only the numbers of the maker and the part."""
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    facts = {key.strip(): value.strip() for key, _, value in lines}
    numbers = [f"{key} {facts[key]}" for key in ("CPU implementer", "CPU part") if key in facts]
    return facts.get("model name") or ", ".join([platform.machine(), *numbers])
