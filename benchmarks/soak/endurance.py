"""The daemon's memory and open files over many tasks."""

from typing import Any

from benchmarks.soak.rig import WORKLOAD, Rig

_ROUNDS = 20
_WARM_ROUNDS = 4  # in which SQLite's caches and the allocator's arenas fill
_MAX_GROWTH_BYTES = 8 << 20
_MAX_MORE_FILES = 2  # a departed client's socket may not be closed yet


def run(rig: Rig, tasks: int) -> dict[str, Any]:
    """Each round is a new session: half durable tasks, half executor calls, and one fan-out."""
    square, numbers = f"{WORKLOAD}:square", range(tasks // _ROUNDS // 2)
    squares = [number * number for number in numbers]
    memory, files = [], []
    for _ in range(_ROUNDS):
        with rig.client as client, client.executor() as executor:
            durable = list(client.results(client.submit_many(square, numbers)))
            called = list(executor.map(square, numbers))
            leaves = client.submit(f"{WORKLOAD}:leaves", 3).result()
            rig.expect((durable, called, leaves) == (squares, squares, 8), "A result is wrong.")
            memory.append(rig.daemon.memory_info().rss)
            files.append(rig.daemon.num_fds())
    warm = _WARM_ROUNDS - 1
    rig.expect(memory[-1] - memory[warm] <= _MAX_GROWTH_BYTES, f"Memory grows: {memory}")
    rig.expect(files[-1] - files[warm] <= _MAX_MORE_FILES, f"Open files grow: {files}")
    return {
        "tasks": 2 * len(numbers) * _ROUNDS,
        "memory_mib_by_round": " ".join(f"{size / 2**20:.1f}" for size in memory),
        "open_files_by_round": " ".join(map(str, files)),
    }
