import json
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from metewand_daemon.cluster import placement
from metewand_daemon.cluster.units import LONGEST_SECONDS, Backlog, Measurements, blocks_of
from metewand_daemon.planning.encoding import decode_manifest
from metewand_daemon.planning.manifest import ExecutionPolicy
from metewand_daemon.planning.plan import make_plan
from metewand_daemon.planning.schedule import schedule, schedule_blocks

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=40)


def experiments(repetitions):
    experiment = {
        "problem": "p",
        "datasets": ["d"],
        "implementations": ["a", "b"],
        "implementation-repetitions": 2,
        "measurement-repetitions": repetitions,
    }
    grid = {"n": {"type": "integer", "grid": [1, 2]}}
    document = {
        "version": 1,
        "name": "units",
        "datasets": {"d": {"function": "f.py:d", "parameters": grid}},
        "problems": {"p": {}},
        "implementations": {
            "a": {"function": "f.py:a", "parameters": grid},
            "b": {"function": "f.py:b"},
        },
        "execution-policies": {"default": {"run-order": "randomized"}},
        "experiments": [experiment | {"name": name} for name in ("first", "second")],
    }
    planned = make_plan(decode_manifest(json.dumps(document).encode())).experiments
    instances = {
        it.dataset_configuration: f"built {it.dataset_configuration}"
        for it in planned[0].candidates
    }
    return {each.name: each for each in planned}, instances


@SEEDED
@given(st.integers(1, 6), st.integers(1, 7), st.integers())
def test_units_measured_apart_add_up_to_the_local_schedule(repetitions, machines, seed):
    random = Random(seed)
    planned, instances = experiments(repetitions)
    schedules = [(name, schedule(each, instances)) for name, each in planned.items()]
    backlog, placed = Backlog(blocks_of(schedules, delivered=())), {}
    running = []
    while not backlog.is_done:
        while len(running) < machines and (unit := backlog.take(machines)):
            running.append(unit)
        unit = running.pop(random.randrange(len(running)))
        if random.random() < 0.3:
            backlog.put_back(unit, unit[0].cut_offs + random.randrange(2))
            continue
        measured = Measurements([], [], random.choice([0.01, 1.0, 100.0]))
        positions = backlog.accept(unit, measured).positions
        (name,) = unit[0].experiments
        slots = schedule_blocks(planned[name], instances, [it.content for it in unit])
        assert not placed.keys() & set(positions)
        placed |= dict(zip(positions, slots, strict=True))
    whole = [slot for _, slots in schedules for slot in slots]
    assert [placed[position] for position in sorted(placed)] == whole


def test_delivered_blocks_are_left_out():
    planned, instances = experiments(1)
    slots = schedule(planned["first"], instances)
    blocks = blocks_of([("first", slots)], delivered={3, 4, 5})
    assert [each.position for each in blocks] == [0, 6, 9]


def test_units_are_bounded_in_time_and_shrink_toward_the_end():
    planned, instances = experiments(100)
    backlog = Backlog(blocks_of([("first", schedule(planned["first"], instances))], ()))
    sizes = []
    while unit := backlog.take(machines=4):
        backlog.accept(unit, Measurements([], [], seconds=len(unit)))
        sizes.append(len(unit))
    assert (sizes[0], max(sizes), sizes[-1]) == (1, LONGEST_SECONDS, 1)
    assert sizes[1:] == sorted(sizes[1:], reverse=True)


def test_dask_gets_a_cpu_only_if_no_lane_needs_it():
    cpus = [3, 2, 1, 0]
    assert placement.spare_cpus(cpus, [ExecutionPolicy(cpus=3)]) == [0]
    assert placement.spare_cpus(cpus, [ExecutionPolicy(cpus=2, max_concurrency=2)]) == []
    assert placement.spare_cpus(cpus, [ExecutionPolicy(), ExecutionPolicy(max_concurrency=4)]) == []
