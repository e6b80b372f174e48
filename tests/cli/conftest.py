import pytest

MANIFEST = """
    version: 1
    name: "[bold]small"
    datasets: {number: {function: work.py:generate}}
    problems: {echo: {}}
    implementations:
      good: {function: work.py:good}
      "=1+1": {function: work.py:good}
      broken: {function: work.py:broken}
      held: {function: work.py:held}
    execution-policies: {kept: {worker-reuse: true}}
    experiments:
      - {name: fine, problem: echo, datasets: [number], implementations: [good, "=1+1"],
         execution-policy: kept, measurement-repetitions: 2}
      - {name: mixed, problem: echo, datasets: [number], implementations: [good, broken],
         execution-policy: kept, measurement-repetitions: 2}
      - {name: held, problem: echo, datasets: [number], implementations: [good, held],
         execution-policy: kept, measurement-repetitions: 2}
    default-experiment: fine
"""

WORK = """
    import os, time

    def generate(context):
        return 1

    def good(data, context):
        print("\\x1b[31mhello")
        return data

    def broken(data, context):
        raise ValueError("no \\x1b[2J luck")

    def held(data, context):
        while not os.path.exists({release!r}):
            time.sleep(0.005)
        return data

    def add(a, b):
        return a + b
"""


@pytest.fixture
def release(farm):
    """Gives the farm a small benchmark, whose `held` returns once this file exists."""
    path = farm.root / "release"
    farm.write("metewand.yaml", MANIFEST)
    farm.write("work.py", WORK.format(release=str(path)))
    return path
