import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

table = journal = None


def load(size):
    global table, journal
    table = {n: n**3 for n in range(size)}
    journal = open("journal.txt", "a")  # noqa: SIM115
    os.environ["TABLE"] = f"cubes below {size}"


def look_up(key):
    journal.write(f"{key}\n")
    return os.environ["TABLE"], table.get(key)


if __name__ == "__main__":
    for size, limit in (5, None), (50, 2):
        with ProcessPoolExecutor(2, None, load, (size,), max_tasks_per_child=limit) as pool:
            print(list(pool.map(look_up, [3, 30, 300])))
    print(sorted(Path("journal.txt").read_text().split()))
