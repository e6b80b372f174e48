"""Three solvers that import scikit-learn, at three sizes: paired order against randomized."""

import json
from pathlib import Path

from benchmarks.until_sure.ours import metewand

_CODE = """
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

def generate(context):
    return make_classification(context.parameters["rows"], 20, random_state=0)

def lbfgs(data, context):
    return LogisticRegression(solver="lbfgs").fit(*data)

def liblinear(data, context):
    return LogisticRegression(solver="liblinear", random_state=0).fit(*data)

def saga(data, context):
    return LogisticRegression(solver="saga", random_state=0).fit(*data)
"""
_SOLVERS = ["lbfgs", "liblinear", "saga"]
# On two cores, the spinning threads of BLAS and OpenMP make lbfgs take either 3 ms or 50.
_ONE_THREAD = {"threads": 1}

PAIRED = {"run-order": "paired"}, {"measurement-repetitions": "auto", "precision": "5%"}
RANDOMIZED = (
    {"run-order": "randomized", "worker-reuse": True, "warmup-runs": 1},
    {"measurement-repetitions": 10},
)


def trial(policy, stopping):
    """Give the run's time, and the widest margin that it reached."""
    rows = {"type": "integer", "grid": [1_000, 4_000, 16_000]}
    experiment = {
        "name": "fit",
        "problem": "fit",
        "datasets": ["rows"],
        "implementations": _SOLVERS,
    }
    manifest = {
        "version": 1,
        "name": "solvers",
        "datasets": {"rows": {"function": "solvers.py:generate", "parameters": {"rows": rows}}},
        "problems": {"fit": {}},
        "implementations": {name: {"function": f"solvers.py:{name}"} for name in _SOLVERS},
        "execution-policies": {"default": policy | _ONE_THREAD},
        "experiments": [experiment | stopping],
    }
    Path("solvers.py").write_text(_CODE)
    Path("solvers.yaml").write_text(json.dumps(manifest))
    result, _, seconds = metewand("run", "--manifest", "solvers.yaml")
    margins = [
        (high / low) ** 0.5 - 1 for it in result["comparisons"] for low, high in [it["interval"]]
    ]
    return {"seconds": seconds, "margin": max(margins)}
