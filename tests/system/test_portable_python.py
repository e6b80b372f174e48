"""Everything works on a Python that was built for an old C library, as conda-forge's is."""

from tests.harness import until
from tests.system.pools.tools import make_environment

REMOVE_NEWER_CALLS = """
import fcntl, os, posix, select, signal

NEWER = "memfd_", "MFD_", "pidfd_", "P_PIDFD", "copy_file_range", "RWF_", "F_ADD_SEALS", "EPOLLEXCL"
for module in (fcntl, os, posix, select, signal):
    for name in [name for name in vars(module) if name.startswith(NEWER)]:
        delattr(module, name)
"""


def test_the_starter_a_task_a_command_and_a_hook_run_without_the_newer_system_calls(farm):
    python, packages = make_environment(farm)
    (packages / "old_libc.py").write_text(REMOVE_NEWER_CALLS)
    (packages / "old_libc.pth").write_text("import old_libc")
    metewand = {"program": [python, "-P", "-m", "metewand_daemon"]}

    ended = farm.write("ended.jsonl", "")
    farm.configure(f'on_finish = ["tee", "-a", "{ended}"]')
    farm.write("probe.py", "import os\ndef has(name): return hasattr(os, name)")
    assert (
        farm.cli("submit", "probe.py:has", '"memfd_create"', "--wait", **metewand).stdout
        == "false\n"
    )
    farm.cli("init", **metewand)
    assert farm.json("run", "--repetitions", 1, **metewand)["state"] == "succeeded"
    assert farm.json("time", "--runs", 2, "true", **metewand)["state"] == "succeeded"
    assert farm.cli("exec", "--wait", "echo", "said", **metewand).stdout == "said\n"
    until(lambda: '"kind":"exec"' in ended.read_text())
