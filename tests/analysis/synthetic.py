"""Made-up runs whose truth is known, scheduled over lanes and processes as real ones are."""

import math
import random
from dataclasses import dataclass, field

from msgspec.structs import replace

from metewand_daemon.protocol import records
from metewand_worker.outcomes import Failure, Noise, Timing

SEED = records.Seed("0" * 64, 0)


@dataclass
class Contender:
    name: str
    time_ns: float = 1e6
    parameters: dict = field(default_factory=dict)
    loops: int = 1
    slow_rate: float = 0.0  # the share of attempts in which the code itself sleeps
    slow_size: float = 0.0  # for how many times `time_ns`, give or take a half
    skew: float = 0.0  # in paired order: exponential noise on this side alone, in each round
    first_call_ns: float | None = None  # of a process, if that differs from later calls

    @property
    def mean_ns(self):
        return self.time_ns * (1 + self.slow_rate * self.slow_size)

    def sleep(self, rng):
        """How long one attempt sleeps, in multiples of `time_ns`."""
        is_slow = self.slow_rate and rng.random() < self.slow_rate
        return self.slow_size * rng.uniform(0.5, 1.5) if is_slow else 0


@dataclass
class Machine:
    """How a machine distorts times. Each figure is on the scale of log time."""

    noise: float = 0.03  # standard deviation, per attempt
    process_offset: float = 0.0  # standard deviation, per process and candidate
    seed_offset: float = 0.0  # standard deviation, per seed and candidate
    drift: float = 0.0  # from the first attempt to the last
    wander: float = 0.0  # a random walk's step, per batch
    stalls: float = 0.0  # the share of attempts that take 1.3 to 3 times as long
    reports_stalls: bool = True  # as time in the run queue
    skewed: bool = False  # exponential noise in place of normal
    # The share of rounds in a spell of load, with stalls and 4 times the noise. No seed shows it.
    bursts: float = field(default=0.0, repr=False)
    speed: float = 1.0
    name: str = "bench"

    def is_loaded(self, was_loaded, rng):
        """Whether the next round is in a spell of load, given the last. A spell lasts for five."""
        return rng.random() < (0.8 if was_loaded else 0.2 * self.bursts / (1 - self.bursts))

    def jitter(self, rng, is_loaded=False):
        deviation = self.noise * (4 if is_loaded else 1)
        return deviation * (rng.expovariate(1) - 1 if self.skewed else rng.gauss(0, 1))

    def stall(self, rng, is_loaded=False):
        """How long one attempt is held up, in multiples of its own time."""
        return rng.uniform(0.3, 2) if is_loaded or rng.random() < self.stalls else 0

    def account(self, region_ns, stall_ns):
        """What the kernel says of a timed region, in a process that sleeps now and then."""
        wait = stall_ns if self.reports_stalls else 0
        noise = Noise(region_ns + 20_000, 2, 1, int(wait > 0), wait, wait, 0)
        return noise if self.stalls or self.bursts else None


def candidate_id(contender, size):
    return f"{contender.name}/{contender.parameters}/{size}"


def plan_order(contenders, sizes=(100,)):
    return [candidate_id(contender, size) for size in sizes for contender in contenders]


def simulate(
    contenders,
    machine=None,
    *,
    blocks=10,
    seeds=1,
    sizes=(100,),
    reuse=True,
    lanes=1,
    run_order="randomized",
    first_block=0,
    warmups=False,
    rng=None,
):
    """The attempts of one experiment, in schedule order. Time grows in step with `size`."""
    machine, rng = machine or Machine(), rng or random.Random(0)
    indices = range(first_block, first_block + blocks)
    slots = _schedule(contenders, sizes, seeds, indices, run_order, rng)
    policy = {
        "id": "policy",
        "run_order": run_order,
        "worker_reuse": reuse,
        "max_concurrency": lanes,
        "primary_time": "timed_wall_time",
        "timing_scope": "prepare_and_execute",
    }
    host = records.Host(
        machine.name, f"daemon-{machine.name}", "Test CPU", 2, 2**33, "6.1", "3.11.9", "0.1.0"
    )
    retained, offsets, attempts = {}, {}, []
    walk, clock, batch_end = 0.0, 1.7e9, 1.7e9
    for position, (contender, size, seed, index) in enumerate(slots):
        batch, lane = divmod(position, lanes)
        if lane == 0:
            walk, clock = walk + rng.gauss(0, machine.wander), batch_end
        # A lane keeps its process only while the implementation's definition stays the same.
        if is_new := not reuse or retained.get(lane, (None,))[0] != contender.name:
            retained[lane] = contender.name, f"{machine.name}-{position}"
        process, candidate = retained[lane][1], candidate_id(contender, size)
        error = (
            offsets.setdefault((process, candidate), rng.gauss(0, machine.process_offset))
            + offsets.setdefault((seed, candidate), rng.gauss(0, machine.seed_offset))
            + machine.drift * batch * lanes / len(slots)
            + walk
            + machine.jitter(rng)
        )
        scale, sleep = size / 100 / machine.speed * math.exp(error), contender.sleep(rng)
        busy_ns = contender.time_ns * scale
        first_ns = (
            contender.first_call_ns * scale if is_new and contender.first_call_ns else busy_ns
        )
        if contender.loops == 1 and not warmups:
            busy_ns = first_ns
        stall_ns = busy_ns * (1 + sleep) * machine.stall(rng)
        time_ns = busy_ns * (1 + sleep) + stall_ns
        timing = Timing(time_ns, time_ns - busy_ns * 0.1, busy_ns * 0.5, 2**25, contender.loops)
        warmed = [records.WarmUp("warm-up", 0, "accepted", first_ns)] if warmups and is_new else []
        if contender.loops > 1:
            timing = replace(
                timing, first_call_ns=(busy_ns if warmups else first_ns) - busy_ns * 0.1
            )
        finished_at = clock + 0.05 + time_ns * contender.loops / 1e9
        batch_end = max(batch_end, finished_at)
        block = records.Block(f"data-{size}", "problem", seed, index)
        context = records.Provenance(
            execution_semantics_version=2,
            execution_policy=policy,
            concurrency=records.Concurrency(
                max_concurrency=lanes,
                batch_index=batch,
                lane_index=lane,
                batch_size=min(lanes, len(slots) - batch * lanes),
            ),
            scheduling=records.Scheduling(run_order, 1, SEED, "", "", block),
            worker_reuse=records.WorkerReuse(process, warmed),
            sources=f"sources-of-{contender.name}",
            controls={},
            host=host,
            dataset_artifact=f"artifact-{size}",
            noise=machine.account(time_ns * contender.loops, stall_ns * contender.loops),
            started_at=clock,
            finished_at=finished_at,
        )
        attempts.append(
            records.Attempt(
                id=f"attempt-{position}",
                slot=f"slot-{position}",
                observation_slot=f"observation-{position}",
                specification=f"{candidate}/{seed}",
                candidate=candidate,
                retry_index=0,
                experiment="main",
                case=None,
                dataset="random",
                problem="sort",
                implementation=contender.name,
                parameters=records.Parameters({"size": size}, {}, contender.parameters),
                implementation_repetition=seed,
                measurement_index=index,
                seed=1000 + seed,
                status="accepted",
                failure=None,
                completion="not_required",
                metrics={"slept": bool(sleep)} if contender.slow_rate else {},
                timing=timing,
                context=context,
            )
        )
    return attempts


def _schedule(contenders, sizes, seeds, indices, run_order, rng):
    repeats = [(seed, index) for seed in range(seeds) for index in indices]
    if run_order == "sequential":
        return [(one, size, *repeat) for size in sizes for one in contenders for repeat in repeats]
    blocks = [(size, *repeat) for size in sizes for repeat in repeats]
    rng.shuffle(blocks)
    return [(one, *block) for block in blocks for one in rng.sample(contenders, len(contenders))]


def failed(attempt, code="invalid_result", message="wrong", traceback=None):
    return replace(attempt, status="failed", failure=Failure(code, message, traceback))


def with_context(attempt, **changes):
    return replace(attempt, context=replace(attempt.context, **changes))


def with_policy(attempt, **changes):
    return with_context(attempt, execution_policy=attempt.context.execution_policy | changes)
