import math
import os

import pytest

from metewand_daemon.cpus import SYSFS_CPUS, Cpus, read_cpus
from metewand_daemon.errors import SetupError
from metewand_daemon.planning.manifest import ExecutionPolicy
from metewand_daemon.supervisor.runs.controls import Controls
from tests.harness import METEWAND

V2, V1 = "sys/fs/cgroup", "sys/fs/cgroup/cpu"


def read(root, count, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return read_cpus(root, range(count))


def each(name, *values):
    return {f"{SYSFS_CPUS}/cpu{cpu}/{name}": value for cpu, value in enumerate(values)}


def rates(*values):
    return each("cpufreq/cpuinfo_max_freq", *values)


TWO_CORES_OF_TWO_THREADS = each("topology/thread_siblings_list", "0-1", "0-1", "2-3", "2-3")


@pytest.mark.parametrize(
    ("files", "by_kind"),
    [
        ({}, [[3, 2, 1, 0]]),
        (TWO_CORES_OF_TWO_THREADS, [[3, 1, 2, 0]]),
        (TWO_CORES_OF_TWO_THREADS | {"sys/devices/cpu_atom/cpus": "4-5"}, [[3, 1, 2, 0], [5, 4]]),
        (rates(5000, 5200, 3900, 2500) | {"sys/devices/cpu_atom/cpus": "2,3"}, [[1, 0], [2], [3]]),
        (rates(2000, 2000, 2000) | each("cpu_capacity", 1024, 400, 1024), [[2, 0], [1]]),
        (rates(5100, 5100, 3300) | each("cpu_capacity", 1024, 1024, 1024), [[1, 0], [2]]),
        (rates(5200, 5000, 5000, 4900), [[3, 2, 1, 0]]),
    ],
    ids=["unknown", "smt", "hybrid", "three kinds", "big.LITTLE", "dense cores", "favoured cores"],
)
def test_the_fastest_kind_goes_first_and_whole_cores_within_it(tmp_path, files, by_kind):
    expected = [(cpu, kind) for kind, cpus in enumerate(by_kind) for cpu in cpus]
    assert list(read(tmp_path, len(expected), files).kinds.items()) == expected


@pytest.mark.parametrize(
    ("membership", "files", "quota", "count"),
    [
        ("0::/", {f"{V2}/cpu.max": "200000 100000"}, 2, 2),
        ("0::/a/b", {f"{V2}/a/b/cpu.max": "max 100000"}, math.inf, 8),
        ("0::/a/b", {f"{V2}/a/b/cpu.max": "4000 1000", f"{V2}/a/cpu.max": "2500 1000"}, 2.5, 3),
        ("0::/a:b", {f"{V2}/a:b/cpu.max": "500 1000", f"{V2}/other/cpu.max": "1 1000"}, 0.5, 1),
        ("0::/", {f"{V2}/cpu.max": "64000 1000"}, 64, 8),
        (
            "3:cpuset:/\n2:cpu,cpuacct:/docker/1f\n0::/",
            {f"{V1}/cpu.cfs_quota_us": 300000, f"{V1}/cpu.cfs_period_us": 100000},
            3,
            3,
        ),
        ("1:cpu:/", {f"{V1}/cpu.cfs_quota_us": -1, f"{V1}/cpu.cfs_period_us": 1000}, math.inf, 8),
    ],
)
def test_the_tightest_quota_bounds_the_usable_cpus(tmp_path, membership, files, quota, count):
    cpus = read(tmp_path, 8, files | {"proc/self/cgroup": membership})
    assert (cpus.quota, cpus.usable) == (quota, [7, 6, 5, 4, 3, 2, 1, 0][:count])


@pytest.mark.parametrize(
    ("quota", "each_lane", "given", "refusal"),
    [
        (math.inf, 1, [(1,), (0,)], None),
        (math.inf, 4, [(0, 1, 2, 3)], None),
        (math.inf, 2, [(0, 1), (2, 3)], "a slower kind"),
        (math.inf, 8, [(0, 1, 2, 3)], "needs 8 CPUs, and the daemon has 4"),
        (2, 2, [(0, 1)], None),
        (2, 4, [(0, 1)], "cgroup allows 2"),
        (0.5, 1, [(1,)], "cgroup allows 0.5"),
    ],
)
def test_cpus_are_enforced_only_if_equal_and_within_the_quota(quota, each_lane, given, refusal):
    policy = ExecutionPolicy(
        cpus=each_lane, max_concurrency=len(given), network=True, enforcement="required"
    )
    controls = Controls(policy, 10, Cpus({1: 0, 0: 0, 3: 1, 2: 1}, quota))
    assert [controls.cpus_of(lane) for lane in range(len(given))] == given
    record = controls.record(controls.variables({}, {}))
    assert record["cpus"] == ("best_effort" if refusal else "enforced")
    if refusal:
        with pytest.raises(SetupError, match=refusal):
            controls.refuse_if_required("main")


@pytest.mark.skipif(len(os.sched_getaffinity(1)) < 2, reason="needs two CPUs")
def test_only_a_daemon_that_was_started_by_hand_keeps_its_affinity(farm):
    cpu = max(os.sched_getaffinity(0))
    confined = ["taskset", "--cpu-list", str(cpu), *METEWAND]
    farm.cli("jobs", program=confined)
    assert os.sched_getaffinity(farm.pid) >= os.sched_getaffinity(0) & os.sched_getaffinity(1)
    farm.cli("daemon", "stop")
    assert os.sched_getaffinity(farm.serve(program=confined).pid) == {cpu}
