"""Our answers to the same trials, from the installed command and a daemon that is running."""

import json
import shutil
import subprocess
import time
from pathlib import Path

from benchmarks.speed.rig import BIN
from benchmarks.until_sure import work


def metewand(*words):
    started = time.perf_counter()
    done = subprocess.run([BIN / "metewand", *words, "--output", "json"], capture_output=True)
    return json.loads(done.stdout)["data"], done.returncode, time.perf_counter() - started


def compare(percent_more, *options):
    """Ask `timeit` which of two statements is faster."""
    shutil.copy(work.__file__, ".")
    statements = (f"parse_networks({work.parts(percent)})" for percent in (0, percent_more))
    result, _, seconds = metewand(
        "timeit", "-s", "from work import parse_networks", *statements, *options
    )
    return {"verdict": result["comparisons"][0]["verdict"], "seconds": seconds}


def gate(percent_more):
    """Run a 5% gate against a commit of the unchanged work."""

    def write_benchmark(percent):
        call = f"def benchmark():\n    return parse_networks({work.parts(percent)})\n"
        Path("gated.py").write_text(f"{Path(work.__file__).read_text()}\n\n{call}")

    if not Path(".git").exists():
        manifest = {
            "version": 1,
            "name": "gate",
            "implementations": {"networks": {"function": "gated.py:benchmark"}},
        }
        Path("metewand.yaml").write_text(json.dumps(manifest))
        write_benchmark(0)
        identity = "-c", "user.name=benchmark", "-c", "user.email=benchmark@localhost"
        for words in ("init",), ("add", "."), (*identity, "commit", "--message", "Unchanged"):
            subprocess.run(["git", *words], check=True, capture_output=True)
    write_benchmark(percent_more)
    _, status, seconds = metewand("run", "--against", "HEAD", "--fail-if-slower", "5%")
    return {"gate_fails": {0: False, 1: True}.get(status), "seconds": seconds}
