"""The daemon's memory and open files over many tasks."""

from typing import Any

from benchmarks.soak.rig import WORKLOAD, Rig

_ROUNDS = 20
_WARM_ROUNDS = 4  # in which SQLite's caches and the allocator's arenas fill
_MAX_GROWTH_BYTES = 8 << 20
_MAX_MORE_FILES = 2  # a departed client's socket may not be closed yet


def run(rig: Rig, tasks: int) -> dict[str, Any]:
    """Runs the tasks in rounds. Each is a new session: half durable, half executor calls."""
    workload = rig.root / WORKLOAD
    square, numbers = f"{workload}:square", range(tasks // _ROUNDS // 2)
    squares = [number * number for number in numbers]
    memory, files = [], []
    for _ in range(_ROUNDS):
        with rig.client as client, client.executor() as executor:
            durable = list(client.results(client.submit_many(square, numbers)))
            called = list(executor.map(square, numbers))
            leaves = client.submit(f"{workload}:leaves", 3).result()
            is_right = (durable, called, leaves) == (squares, squares, 8)
            rig.expect(is_right, "wrong", "A result is wrong.")
            memory.append(rig.daemon.memory_info().rss)
            files.append(rig.daemon.num_fds())
    warm = _WARM_ROUNDS - 1
    rig.expect(memory[-1] - memory[warm] <= _MAX_GROWTH_BYTES, "left", f"Memory grows: {memory}")
    rig.expect(files[-1] - files[warm] <= _MAX_MORE_FILES, "left", f"Open files grow: {files}")
    per_round = 2 * len(numbers)
    return {
        "tasks": per_round * _ROUNDS,
        "memory_mib_after_so_many_tasks": {
            per_round * (at + 1): round(memory[at] / 2**20, 1) for at in (0, warm, _ROUNDS - 1)
        },
        "open_files": {"fewest": min(files), "most": max(files)},
    }
