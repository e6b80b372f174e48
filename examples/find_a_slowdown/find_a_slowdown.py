"""Makes a small repository in which one commit did harm, and has metewand find and explain it.

    python examples/find_a_slowdown/find_a_slowdown.py [REPORT.html]

The repository is temporary.
"""

import os
import subprocess
import sys
import tempfile

from make_repository import enter_new_repository

# Both changes are large, and the example should be short even on a busy machine.
QUICKLY = "--threshold", "20%", "--precision", "8%", "--budget", "6s"


def metewand(*words):
    print("\n$ metewand", *words, flush=True)
    subprocess.run([sys.executable, "-P", "-m", "metewand_daemon", *words], check=True)


if __name__ == "__main__":
    reports = [os.path.abspath(it) for it in sys.argv[1:2]]
    with tempfile.TemporaryDirectory() as directory:
        enter_new_repository(directory)
        metewand("bisect", "v1.0..main", "benchmarks", "-k", "count_words", *QUICKLY)
        metewand("explain")
        metewand("history", "v1.0..main", "benchmarks", *QUICKLY)
        for report in reports:
            metewand("report", "--destination", report)
