"""Seeds, order, batches and events, as a user of the command line sees them."""

import hashlib
import itertools
import json
import sys

import rfc8785

from tests.harness import is_gone, until
from tests.system.runs.bench import experiment

SEEDS = """
    def generate(context):
        return [context.parameters["size"], context.seed]

    def plain(data, context):
        return [*data, context.seed, context.seed32, context.parameters, context.problem_parameters]

    tuned = plain

    def echo(data, result, context):
        return {"received": result, "seed": context.seed}
"""


def derived(role, **fields):
    digest = hashlib.sha256(b"metewand-seed-v1\0%b\0%b" % (role.encode(), rfc8785.dumps(fields)))
    return int.from_bytes(digest.digest()[:8]) >> 11


def plan_and_run(bench, unrelated=(), **changes):
    """Checks the run against its plan, and returns what must survive an addition, in order."""
    policy = {"run_order": "randomized", "worker_reuse": True}
    main = experiment("plain tuned", policy=policy, seed=7, **({"repetitions": 2} | changes))
    bench.manifest(
        *(experiment("plain", name) for name in unrelated),
        main,
        evaluator="echo",
        datasets={
            "data": {
                "function": "bench.py:generate",
                "parameters": {"size": {"type": "integer", "default": 1}},
            }
        },
        problem={"parameters": {"goal": {"type": "integer", "default": 1}}},
        implementations={"tuned": {"parameters": {"width": {"type": "integer", "default": 1}}}},
    )
    planned = bench.farm.json("plan")["experiments"][-1]
    job = bench.client.job(bench.farm.json("run")["job"])
    attempts = [each for each in job.attempts() if each.experiment == "main"]

    candidates = {each["id"]: each for each in planned["candidates"]}
    repetitions = range(main.get("implementation-repetitions", 1))
    assert sorted(
        (each.candidate, each.implementation_repetition, each.measurement_index)
        for each in attempts
    ) == sorted(itertools.product(candidates, repetitions, range(main["measurement-repetitions"])))
    assert len({each.slot for each in attempts}) == planned["measured_slots"]
    assert len({each.observation_slot for each in attempts}) == planned["measured_slots"]
    for attempt in attempts:
        candidate = candidates[attempt.candidate]
        given = candidate["parameters"]
        seed = derived(
            "implementation",
            dataset_configuration=candidate["dataset_configuration"],
            problem_configuration=candidate["problem_configuration"],
            experiment_seed=7,
            implementation_repetition=attempt.implementation_repetition,
        )
        data = [given["dataset"]["size"], candidate["dataset_seed"]["value"]]
        received = [*data, seed, seed % 2**32, given["implementation"], given["problem"]]
        assert (attempt.seed, attempt.metrics) == (seed, {"received": received, "seed": seed})

    places = [each.context.scheduling for each in attempts]
    priorities = [(place.block_priority, place.slot_priority) for place in places]
    assert priorities == sorted(priorities)
    return [
        (
            each.slot,
            each.observation_slot,
            each.specification,
            each.metrics,
            each.context.scheduling,
        )
        for each in attempts
    ]


def test_each_kind_of_addition_keeps_the_identities_seeds_and_order_of_existing_slots(bench):
    bench.code(SEEDS)
    before = plan_and_run(bench)
    assert len(before) == 4
    for count, addition in [
        (6, {"implementation_parameters": {"tuned": {"width": {"grid": [2, 1]}}}}),
        (8, {"dataset_parameters": {"data": {"size": {"grid": [2, 1]}}}}),
        (8, {"problem_parameters": {"goal": {"grid": [2, 1]}}}),
        (8, {"implementation_repetitions": 2}),
        (6, {"repetitions": 3}),
        (4, {"unrelated": ["other"]}),
    ]:
        after = plan_and_run(bench, **addition)
        assert len(after) == count
        assert [slot for slot in after if slot in before] == before, addition


def test_events_and_records_follow_the_schedule_and_not_the_order_of_completion(bench):
    bench.code("""
        def slow(data, context):
            wait_until("evaluated")

        def broken(data, context):
            raise ValueError

        def quick(data, context):
            return "quick"

        def judge(data, result, context):
            signal_that("evaluated")
    """)
    bench.manifest(
        experiment("slow broken quick idle", policy={"max_concurrency": 3}),
        experiment("idle", "serial", 2),
        evaluator="judge",
    )
    lines = bench.farm.cli("run", "--output", "jsonl", status=5).stdout.splitlines()
    attempts = [json.loads(line) for line in bench.farm.cli("export").stdout.splitlines()]
    assert [each["implementation"] for each in attempts] == [
        "slow",
        "broken",
        "quick",
        *["idle"] * 3,
    ]
    assert [each["status"] == "failed" for each in attempts] == [0, 1, 0, 0, 0, 0]
    assert [each["context"]["concurrency"] for each in attempts] == [
        {
            "max_concurrency": bound,
            "dispatch": "fixed_batches",
            "batch_index": batch,
            "lane_index": lane,
            "batch_size": size,
        }
        for bound, batch, size in [(3, 0, 3), (3, 1, 1), (1, 0, 1), (1, 1, 1)]
        for lane in range(size)
    ]
    events = [json.loads(line)["data"] for line in lines]
    assert [(each["event"], each["slot"]) for each in events if "slot" in each] == [
        (event, attempts[position]["slot"])
        for batch in ([0, 1, 2], [3], [4], [5])
        for event in ("attempt_started", "attempt_finished")
        for position in batch
    ]
    failed = attempts[1]["context"]
    assert failed["execution_semantics_version"] == 2
    assert failed["execution_policy"]["id"].startswith("mw1-execution-policy-")
    assert failed["scheduling"]["run_order"] == "sequential"


def test_a_bound_of_a_million_with_three_slots_starts_three_workers(bench):
    bench.code("""
        def held(data, context):
            note("running")
            wait_until("counted")
    """)
    bench.start(experiment("held", repetitions=3, policy={"max_concurrency": 1_000_000}))
    until(lambda: len(bench.notes()) == 3)
    assert {each.pid for each in bench.farm.workers()} == {note.pid for note in bench.notes()}
    bench.signal_that("counted")
    assert len({each.context.worker_reuse.process for each in bench.finish()}) == 3


def test_a_position_keeps_its_process_and_a_lower_bound_drops_the_rest_first(bench):
    bench.code("""
        def pid(data, context):
            note("pid")
            return os.getpid()

        def held(data, context):
            note("held")
            wait_until("looked")

        def judge(data, result, context):
            return {"worker": result, "evaluator": os.getpid()}
    """)
    bench.start(
        experiment("pid", "wide", 4, {"max_concurrency": 2, "worker_reuse": True}),
        experiment("held", "narrow"),
        evaluator="judge",
    )
    until(lambda: bench.notes("held"))
    assert all(is_gone(note.pid) for note in bench.notes("pid"))
    assert len(bench.farm.workers()) == 2  # this one, and the first lane's evaluator
    bench.signal_that("looked")
    first, second, third, fourth, last = (each.metrics for each in bench.finish())
    assert (first, second) == (third, fourth)
    assert len({*first.values(), *second.values()}) == 4
    assert last["evaluator"] == first["evaluator"]


HELD = """
    def held(data, context):
        note("running")
        wait_until("released")
"""


def interrupted_after_one_batch(bench):
    bench.signal_that("released")
    job = bench.client.job(bench.farm.json("status")["job"])
    assert job.wait().state == "interrupted"
    assert [each.status for each in job.attempts()] == ["accepted"] * 2
    assert len(bench.notes()) == 2
    assert bench.farm.workers() == []
    bench.farm.cli("resume", job.id)
    assert [(it.measurement_index, it.retry_index) for it in job.attempts()] == [
        (index, 0) for index in range(5)
    ]


def test_when_the_client_dies_its_batch_is_kept_and_no_other_starts(bench):
    bench.code(HELD)
    bench.manifest(experiment("held", repetitions=5, policy={"max_concurrency": 2}))
    bench.farm.serve()
    client = bench.farm.popen("run")
    until(lambda: len(bench.notes()) == 2)
    client.kill()
    client.wait()
    interrupted_after_one_batch(bench)


def test_when_the_clients_output_breaks_its_batch_is_kept_and_no_other_starts(bench):
    bench.code(HELD)
    bench.manifest(experiment("held", repetitions=5, policy={"max_concurrency": 2}))
    client = bench.farm.popen("run", "--output", "jsonl")
    until(lambda: len(bench.notes()) == 2)
    client.stdout.close()
    interrupted_after_one_batch(bench)
    assert client.wait() != 0
    assert "Traceback" not in client.stderr.read()


def test_dispatch_waits_until_the_sink_has_taken_the_start_events(bench):
    bench.code('def noted(data, context): note("ran")')
    bench.manifest(experiment("noted", repetitions=2))
    job = bench.client.run(attached=True)
    started = 0
    for page in job.event_pages():
        if page[-1].event == "attempt_started":
            assert all(lane.step == "idle" for lane in bench.client.overview().lanes)
            assert len(bench.notes()) == started
            started += 1
    assert (started, job.state) == (2, "succeeded")


def test_a_run_gets_ahead_of_a_client_that_allows_it_and_no_event_is_lost(bench, monkeypatch):
    monkeypatch.setattr("metewand_daemon.client.job._LAG_SECONDS", 10)
    bench.code('def noted(data, context): note("ran")')
    bench.manifest(experiment("noted", repetitions=3))
    pages = bench.client.run(attached=True).event_pages(may_lag=True)
    (first,) = next(pages)
    assert bench.notes() == []
    second = next(pages)
    assert len(bench.notes()) == 3
    events = [first, *second, *itertools.chain(*pages)]
    assert [it.position for it in events] == [0, 0, 1, 1, 2, 2, None]
    assert events[-1].state == "succeeded"


def test_a_client_that_lags_still_gets_its_events_only_while_the_run_waits(bench, monkeypatch):
    monkeypatch.setattr("metewand_daemon.client.job._LAG_SECONDS", 1e-6)
    bench.code('def noted(data, context): note("ran")')
    bench.manifest(experiment("noted", repetitions=3))
    done_at_each_start = [
        len(bench.notes())
        for page in bench.client.run(attached=True).event_pages(may_lag=True)
        if page[-1].event == "attempt_started"
    ]
    assert done_at_each_start == [0, 1, 2]


def test_a_sink_that_stays_silent_interrupts_the_run_before_anything_is_dispatched(bench):
    impatient = (
        "from metewand_daemon.supervisor.runs import attached_client\n"
        "attached_client.SILENCE_SECONDS = 0.2\n"
        "from metewand_daemon.cli import main; main()"
    )
    bench.farm.serve(program=[sys.executable, "-c", impatient])
    bench.code('def noted(data, context): note("ran")')
    bench.manifest(experiment("noted"))
    info = bench.client.run(attached=True).wait()
    assert info.state == "interrupted" and "silent for 0.2 s" in info.failure.message
    assert bench.notes() == []
