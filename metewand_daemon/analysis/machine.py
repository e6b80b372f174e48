"""Finds what in this machine's set-up makes timings noisy, and says how to mend it."""

import math
from pathlib import Path
from typing import Literal

from msgspec import Struct

from metewand_daemon.analysis.units import format_count, format_size
from metewand_daemon.cpus import SYSFS_CPUS, read_cpus, read_setting

Status = Literal["ok", "warning", "unknown"]

LOAD_LIMIT = 0.5  # runnable tasks, averaged over the last minute


class Check(Struct, frozen=True):
    name: str
    status: Status
    finding: str
    fix: str | None = None


def check_machine(root: Path = Path("/")) -> list[Check]:
    """Runs every check on the `sys` and `proc` under `root`, and changes nothing."""
    checks = governor, turbo, smt, cores, quota, load, swap, virtualization
    return [check(root) for check in checks]


def governor(root: Path) -> Check:
    paths = root.glob(f"{SYSFS_CPUS}/cpu[0-9]*/cpufreq/scaling_governor")
    governors = [name for path in paths if (name := read_setting(path))]
    if not governors:
        return Check("governor", "unknown", "The kernel shows no frequency scaling.")
    others = [name for name in governors if name != "performance"]
    if not others:
        return Check("governor", "ok", "Every CPU uses the performance governor.")
    return Check(
        "governor",
        "warning",
        f"The clock rate follows the load on {len(others)} of "
        f"{format_count(len(governors), 'CPU')} ({', '.join(sorted(set(others)))}).",
        f"echo performance | sudo tee /{SYSFS_CPUS}/cpu*/cpufreq/scaling_governor",
    )


def turbo(root: Path) -> Check:
    for switch, off in (
        (f"{SYSFS_CPUS}/intel_pstate/no_turbo", "1"),
        (f"{SYSFS_CPUS}/cpufreq/boost", "0"),
    ):
        state = read_setting(root / switch)
        if state == off:
            return Check("turbo", "ok", "Turbo is off.")
        if state:
            finding = "Turbo is on, so the clock rate depends on heat and on the other cores."
            return Check("turbo", "warning", finding, f"echo {off} | sudo tee /{switch}")
    return Check("turbo", "unknown", "The kernel shows no switch for turbo.")


def smt(root: Path) -> Check:
    paths = root.glob(f"{SYSFS_CPUS}/cpu[0-9]*/topology/thread_siblings_list")
    groups = {siblings for path in paths if (siblings := read_setting(path))}
    if not groups:
        return Check("smt", "unknown", "The kernel shows no CPU topology.")
    shared = [siblings for siblings in groups if not siblings.isdigit()]
    if not shared:
        return Check("smt", "ok", "No two CPUs share a core.")
    return Check(
        "smt",
        "warning",
        f"Sibling CPUs share {format_count(len(shared), 'core')} (such as CPUs {min(shared)}), "
        "so work on one slows the other.",
        f"echo off | sudo tee /{SYSFS_CPUS}/smt/control",
    )


def cores(root: Path) -> Check:
    online = [int(path.parent.name[3:]) for path in root.glob(f"{SYSFS_CPUS}/cpu[0-9]*/topology")]
    if not online:
        return Check("cores", "unknown", "The kernel shows no CPU topology.")
    slower = sum(kind > 0 for kind in read_cpus(root, online).kinds.values())
    if not slower:
        return Check("cores", "ok", "The CPUs are all of one kind.")
    return Check(
        "cores",
        "warning",
        f"The CPUs are unequal: a slower kind makes up {slower} of {len(online)}.",
        "Set `cpus` in the execution policy, which binds a run to the fastest kind first.",
    )


def quota(root: Path) -> Check:
    if not read_setting(root / "proc/self/cgroup"):
        return Check("quota", "unknown", "The kernel shows no cgroups.")
    if (allowed := read_cpus(root).quota) == math.inf:
        return Check("quota", "ok", "No cgroup limits the CPU time.")
    return Check(
        "quota",
        "warning",
        f"A cgroup has a CPU quota of {allowed:g}, so the kernel pauses work that uses more.",
        "Limit which CPUs it has instead: docker's --cpuset-cpus, or systemd's AllowedCPUs.",
    )


def load(root: Path) -> Check:
    averages = read_setting(root / "proc/loadavg").split()
    if not averages:
        return Check("load", "unknown", "The kernel shows no load average.")
    finding = f"The load average over the last minute is {averages[0]}."
    if float(averages[0]) <= LOAD_LIMIT:
        return Check("load", "ok", finding)
    fix = "Stop other work, which `top` will show, or wait for it to end."
    return Check("load", "warning", finding, fix)


def swap(root: Path) -> Check:
    memory = _fields(root / "proc/meminfo")
    if not {"SwapTotal", "SwapFree"} <= memory.keys():
        return Check("swap", "unknown", "The kernel shows no figures for swap.")
    total, free = (1024 * int(memory[name].split()[0]) for name in ("SwapTotal", "SwapFree"))
    if not total:
        return Check("swap", "ok", "There is no swap.")
    if free == total:
        return Check("swap", "ok", f"None of {format_size(total)} of swap is in use.")
    finding = f"{format_size(total - free)} of swap is in use, so memory may be paged in mid-run."
    return Check("swap", "warning", finding, "Free some memory, then: sudo swapoff --all")


def virtualization(root: Path) -> Check:
    cpu = _fields(root / "proc/cpuinfo")
    vendor = read_setting(root / "sys/class/dmi/id/sys_vendor")
    product = read_setting(root / "sys/class/dmi/id/product_name")
    hypervisor = read_setting(root / "sys/hypervisor/type")
    # Only x86 has a flag for it. Elsewhere, the firmware's names and the devices have to do.
    named_as_guest = (
        any(
            word in f"{vendor} {product}".lower()
            for word in ("qemu", "kvm", "vmware", "virtual", "amazon ec2", "google compute")
        )
        and ".metal" not in product
    )
    looks_like_guest = named_as_guest or any(root.glob("sys/bus/virtio/devices/*"))
    flags = cpu.get("flags", "").split()
    if hypervisor or ("hypervisor" in flags if flags else looks_like_guest):
        maker = f" ({vendor or hypervisor})" if vendor or hypervisor else ""
        return Check(
            "virtualization",
            "warning",
            f"This is a virtual machine{maker}: other guests may take its CPUs and caches.",
            "Use bare metal or dedicated cores. Failing that, measure in paired order.",
        )
    if flags or vendor:
        return Check("virtualization", "ok", "There is no sign of a hypervisor.")
    return Check("virtualization", "unknown", "The kernel shows nothing about a hypervisor.")


def _fields(path: Path) -> dict[str, str]:
    lines = (line.partition(":") for line in read_setting(path).splitlines())
    return {name.strip(): value.strip() for name, _, value in lines}
