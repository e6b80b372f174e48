"""Made-up paired runs whose truth is known, stopped and judged by the real rules."""

import itertools
import json
import math
import random
from types import SimpleNamespace

from metewand_daemon.analysis.runs import judge_run
from metewand_daemon.analysis.stopping import Stopping
from metewand_daemon.planning.encoding import decode_manifest, encode_manifest
from metewand_daemon.planning.lineups import lineups_of
from metewand_daemon.planning.plan import make_plan
from metewand_daemon.planning.twins import with_twins
from metewand_daemon.protocol import records
from metewand_daemon.protocol.jobs import Gate, Progress, RunSpec
from metewand_worker.outcomes import Timing
from tests.analysis.synthetic import SEED, Machine

ROUND_SECONDS = 0.25  # for each lineup
FEW_CALLS, MANY_CALLS = 40, 200
DRIFT_ROUNDS = 10  # those over which a machine drifts by its `drift`

HOST = records.Host("bench", "daemon-bench", "Test CPU", 2, 2**33, "6.1", "3.11.9", "0.1.0")


class PairedRun:
    """A run of `Contender`s. Those named NAME@old are the others' twins."""

    def __init__(self, contenders, threshold=None, seconds=None, commands=False, **experiment):
        self.contenders = {one.name: one for one in contenders}
        self.commands = commands
        names = [name for name in self.contenders if "@" not in name]
        keys = {key.replace("_", "-"): value for key, value in experiment.items()}
        document = {
            "version": 1,
            "name": "simulated",
            "datasets": {"random": {"function": "m:data"}},
            "problems": {"sort": {}},
            "implementations": {name: {"function": "m:f"} for name in names},
            "execution-policies": {"default": {"run-order": "paired"}},
            "experiments": [
                {
                    "name": "main",
                    "problem": "sort",
                    "datasets": ["random"],
                    "implementations": names,
                }
                | {"measurement-repetitions": "auto"}
                | keys
            ],
        }
        manifest, gate = decode_manifest(json.dumps(document).encode()), None
        if len(names) < len(contenders):
            manifest = with_twins(manifest, "old")
            gate = Gate(revision="old", commit="0" * 40, threshold=threshold)
        self.spec = RunSpec(manifest=encode_manifest(manifest), gate=gate, budget=seconds)
        self.plan = make_plan(manifest)
        self.lineups = lineups_of(self.plan, gate and gate.revision)

    def measure(self, machine=None, rng=None, change=lambda attempt: attempt):
        """The attempts up to the run's end, each as `change` leaves it."""
        world = _World(machine or Machine(0.005), rng or random.Random(0), self.commands)
        stopping, attempts = Stopping(self.spec, self.plan), []
        count, lineups = self.plan.experiments[0].measurement_repetitions, list(self.lineups)
        for index in itertools.count() if count == "auto" else range(count):
            for lineup in lineups.copy():
                members = lineup.candidates
                if count == "auto":
                    wanted = stopping.wanted(lineup, index)
                    members = [one for one in members if one.id in wanted]
                if not members:
                    lineups.remove(lineup)
                    continue
                for attempt in map(change, world.batch(lineup, members, index, self.contenders)):
                    stopping.add(attempt)
                    attempts.append(attempt)
            if not lineups:
                break
        return attempts

    def judge(self, attempts, baseline=None, state="succeeded"):
        progress = Progress(total=len(attempts), finished=len(attempts), failed=0)
        info = SimpleNamespace(state=state, progress=progress)
        return judge_run(info, self.spec, attempts, baseline)

    def result(self, *arguments, **options):
        return self.judge(self.measure(*arguments, **options))


class _World:
    """The state of a machine during one run. All its noise is left to fall on single attempts."""

    def __init__(self, machine, rng, commands):
        self.machine, self.rng, self.commands = machine, rng, commands
        self.clock, self.walk, self.is_loaded = 1.7e9, 0.0, False
        self.offsets, self.even = {}, set()

    def batch(self, lineup, members, index, contenders):
        machine, rng = self.machine, self.rng
        self.walk += rng.gauss(0, machine.wander)
        self.is_loaded = machine.is_loaded(self.is_loaded, rng)
        calls = round((FEW_CALLS if lineup in self.even else MANY_CALLS) * rng.uniform(1, 2))
        calls = 1 if self.commands else calls
        self.even.add(lineup)
        for place, candidate in enumerate(rng.sample(members, len(members))):
            contender = contenders[candidate.implementation]
            moment = index + (place / len(members) if self.commands else 0)
            error = (
                self._offset(("round", index, candidate.id), machine.process_offset)
                + self._offset(("seed", lineup.repetition, candidate.id), machine.seed_offset)
                + machine.drift * min(moment / DRIFT_ROUNDS, 3)
                + self.walk
                + machine.jitter(rng, self.is_loaded)
            )
            sleep = sum(contender.sleep(rng) for _ in range(calls * bool(contender.slow_rate)))
            if sleep > 0.02 * calls:
                self.even.discard(lineup)
            skew = contender.skew * (rng.expovariate(1) - 1)
            busy_ns = contender.time_ns * math.exp(error) * (1 + skew)
            own_ns = busy_ns * (1 + sleep / calls)
            stall_ns = own_ns * machine.stall(rng, self.is_loaded)
            time_ns, first_ns = own_ns + stall_ns, contender.first_call_ns or busy_ns
            timing = Timing(time_ns, time_ns, busy_ns * 0.5, 2**25)
            if not self.commands:
                timing = Timing(time_ns, time_ns, busy_ns * 0.5, 2**25, calls + 1, first_ns)
            noise = machine.account(time_ns * calls, stall_ns * calls)
            yield self._attempt(lineup, candidate, index, timing, noise)
        self.clock += ROUND_SECONDS

    def _offset(self, key, deviation):
        return self.offsets.setdefault(key, self.rng.gauss(0, deviation))

    def _attempt(self, lineup, candidate, index, timing, noise):
        slot, seed = f"{candidate.id}/{lineup.repetition}/{index}", lineup.repetition
        block = records.Block("data", "problem", seed, index)
        process = candidate.implementation + ("" if self.commands else f"-{index}")
        context = records.Provenance(
            execution_semantics_version=2,
            execution_policy=lineup.experiment.policy_record,
            scheduling=records.Scheduling("paired", 1, SEED, "", "", block),
            worker_reuse=records.WorkerReuse(process, []),
            sources="sources",
            controls={},
            host=HOST,
            noise=noise,
            started_at=self.clock + 0.01,
            finished_at=self.clock + ROUND_SECONDS,
        )
        return records.Attempt(
            id=slot,
            slot=slot,
            observation_slot=slot,
            specification=f"{candidate.id}/{seed}",
            candidate=candidate.id,
            retry_index=0,
            experiment=lineup.experiment.name,
            case=None,
            dataset=candidate.dataset,
            problem=candidate.problem,
            implementation=candidate.implementation,
            parameters=candidate.parameters,
            implementation_repetition=seed,
            measurement_index=index,
            seed=1000 + seed,
            status="accepted",
            failure=None,
            completion="not_required",
            metrics={},
            timing=timing,
            context=context,
        )
