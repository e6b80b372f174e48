import pytest

from metewand_daemon.analysis.machine import check_machine

CPU = "sys/devices/system/cpu"
TUNED = {
    f"{CPU}/cpu0/cpufreq/scaling_governor": "performance",
    f"{CPU}/cpu1/cpufreq/scaling_governor": "performance",
    f"{CPU}/cpu0/topology/thread_siblings_list": "0",
    f"{CPU}/cpu1/topology/thread_siblings_list": "1",
    f"{CPU}/cpufreq/boost": "0",
    "proc/self/cgroup": "0::/bench",
    "sys/fs/cgroup/bench/cpu.max": "max 100000",
    "proc/loadavg": "0.02 0.90 0.50 1/200 999",
    "proc/meminfo": "MemTotal: 8000 kB\nSwapTotal:   2048 kB\nSwapFree:    2048 kB",
    "proc/cpuinfo": "processor\t: 0\nflags\t\t: fpu sse2",
}
ARM = {"proc/cpuinfo": "Features\t: fp asimd", "sys/class/dmi/id/sys_vendor": "Amazon EC2"}


def checked(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    checks = check_machine(root)
    left = {str(path.relative_to(root)): path for path in root.rglob("*") if path.is_file()}
    assert {name: path.read_text()[:-1] for name, path in left.items()} == files
    return checks


@pytest.mark.parametrize("changes", [{}, ARM | {"sys/class/dmi/id/product_name": "c7g.metal"}])
def test_a_tuned_machine_passes_every_check(tmp_path, changes):
    checks = checked(tmp_path, TUNED | changes)
    assert [(check.status, check.fix) for check in checks] == [("ok", None)] * 8


def test_what_the_kernel_does_not_show_is_unknown_not_ok(tmp_path):
    assert {check.status for check in checked(tmp_path, {})} == {"unknown"}


@pytest.mark.parametrize(
    ("changes", "name", "finding", "fix"),
    [
        (
            {f"{CPU}/cpu1/cpufreq/scaling_governor": "powersave"},
            "governor",
            "1 of 2",
            "performance",
        ),
        ({f"{CPU}/cpufreq/boost": "1"}, "turbo", "is on", "echo 0"),
        ({f"{CPU}/intel_pstate/no_turbo": "0"}, "turbo", "is on", "echo 1"),
        ({f"{CPU}/cpu0/topology/thread_siblings_list": "0,8"}, "smt", "0,8", "smt/control"),
        ({"sys/devices/cpu_atom/cpus": "1"}, "cores", "1 of 2", "`cpus`"),
        ({"sys/fs/cgroup/cpu.max": "150000 100000"}, "quota", "of 1.5", "--cpuset-cpus"),
        ({"proc/loadavg": "1.75 0.1 0.1 3/200 999"}, "load", "1.75", "Stop other work"),
        ({"proc/meminfo": "SwapTotal: 4096 kB\nSwapFree: 1024 kB"}, "swap", "3.00 MiB", "swapoff"),
        ({"proc/cpuinfo": "flags : fpu hypervisor"}, "virtualization", "virtual", "bare metal"),
        ({"proc/cpuinfo": "", "sys/bus/virtio/devices/0": ""}, "virtualization", "virtual", "bare"),
        (ARM, "virtualization", "Amazon EC2", "bare metal"),
    ],
)
def test_each_fault_is_named_with_its_fix(tmp_path, changes, name, finding, fix):
    (check,) = [check for check in checked(tmp_path, TUNED | changes) if check.status != "ok"]
    assert (check.name, check.status) == (name, "warning")
    assert finding in check.finding
    assert fix in check.fix
