"""The cost of one more measurement: the slope between a short and a long run of each tool's CLI."""

import json
import statistics
import sys
import textwrap
from pathlib import Path

from benchmarks.speed.rig import BIN, command_seconds, metewand_seconds, own_daemon, scratch

_FUNCTIONS = """
def generate(context):
    return None

def nothing(data, context):
    return None

def evaluate(data, result, context):
    return {"value": 1.0}
"""

_BENCHOPT = {
    "objective.py": """
        from benchopt import BaseObjective

        class Objective(BaseObjective):
            name = "nothing"
            sampling_strategy = "run_once"
            def set_data(self): pass
            def get_objective(self): return {}
            def evaluate_result(self): return {"value": 1.0}
            def get_one_result(self): return {}
    """,
    "datasets/none.py": """
        from benchopt import BaseDataset

        class Dataset(BaseDataset):
            name = "none"
            def get_data(self): return {}
    """,
    "solvers/nothing.py": """
        from benchopt import BaseSolver

        class Solver(BaseSolver):
            name = "nothing"
            def set_objective(self): pass
            def run(self, _): pass
            def get_result(self): return {}
    """,
}


def write_benchmark(slots, reuse=True):
    Path("functions.py").write_text(_FUNCTIONS)
    experiment = {"name": "e", "problem": "p", "datasets": ["d"], "implementations": ["nothing"]}
    manifest = {
        "version": 1,
        "name": "overhead",
        "datasets": {"d": {"function": "functions.py:generate"}},
        "problems": {"p": {"evaluator": {"function": "functions.py:evaluate"}}},
        "implementations": {"nothing": {"function": "functions.py:nothing"}},
        "execution-policies": {
            "default": {"run-order": "randomized", "worker-reuse": reuse, "warmup-runs": int(reuse)}
        },
        "experiments": [experiment | {"measurement-repetitions": slots}],
    }
    Path("metewand.yaml").write_text(json.dumps(manifest))


def metewand():
    def run(slots, reuse):
        write_benchmark(slots, reuse)
        return metewand_seconds("run")

    with own_daemon() as client:
        figures = {"fresh_slot": _slope(lambda slots: run(slots, False), 8, 72)}
        figures["reused_slot"] = _slope(lambda slots: run(slots, True), 100, 2100)
        times = [each.timing.timed_wall_time_ns for each in client.latest_job().attempts()]
        figures["reported"] = statistics.median(times) / 1e9
        figures["status"] = statistics.median(metewand_seconds("status") for _ in range(10))
    return {"metewand": figures}


def benchopt():
    import pandas

    def run(slots):
        options = ["--no-plot", "--no-cache", "--output", f"slots{slots}"]
        return command_seconds(BIN / "benchopt", "run", ".", "--n-repetitions", slots, *options)

    with scratch():
        for name, text in _BENCHOPT.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(textwrap.dedent(text))
        slope = _slope(run, 100, 1100)
        reported = pandas.read_parquet("outputs/slots1100.parquet")["time"].median()
    return {"benchopt": {"reused_slot": slope, "reported": float(reported)}}


def pyperf():
    def run(slots):
        once = ["--processes", slots, "--values", 1, "--warmups", 0, "--loops", 1]
        return command_seconds(sys.executable, "-m", "pyperf", "timeit", *once, "pass")

    return {"pyperf": {"fresh_slot": _slope(run, 4, 36)}}


def imports():
    command = sys.executable, "-c", "import typer, zmq, msgspec"
    return {"imports": {"status": statistics.median(command_seconds(*command) for _ in range(10))}}


def _slope(run, few, many):
    run(few)  # so that neither of the two pays for cold caches
    return (run(many) - run(few)) / (many - few)
