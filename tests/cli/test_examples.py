"""The starter and the examples do what they say."""

import json
import runpy
import shutil
import sys
from pathlib import Path

from metewand_worker import Context

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_starter_is_designed_to_reach_a_verdict(farm):
    farm.cli("init")
    result = farm.json("run", "--budget", "1s")
    [comparison] = result["comparisons"]
    assert result["counts"]["failed"] == 0 and comparison["metrics"] == {"misplaced": 0}
    # Only a sound design gets an interval. Where it lies is up to the machine.
    assert comparison["interval"] is not None, comparison["reason"]


def test_the_compression_example_reports_each_compressors_ratio(farm):
    shutil.copytree(EXAMPLES / "compression", farm.project, dirs_exist_ok=True)
    summaries = farm.json("run", "--repetitions", 1)["summaries"]
    ratios = [summary["metrics"]["shrinkage"] for summary in summaries]
    zlib_6, zlib_1, bz2, lzma = ratios
    assert 2 < zlib_1 < zlib_6 < min(bz2, lzma)


def test_the_compression_evaluator_refuses_what_does_not_come_back():
    evaluate = runpy.run_path(str(EXAMPLES / "compression/round_trip.py"))["evaluate"]
    compress = runpy.run_path(str(EXAMPLES / "compression/compressors.py"))["with_bz2"]
    result = compress(b"text", Context())
    cut = result | {"compressed": result["compressed"][:-1]}
    assert evaluate(b"text", result, Context()).verdict == "reached"
    assert evaluate(b"other", result, Context()).verdict == "invalid"
    assert evaluate(b"text", cut, Context()).verdict == "invalid"


def test_a_tree_has_one_hash_on_pools_of_1_2_and_8(farm):
    farm.configure("".join(f"[pools.of{size}]\nsize = {size}\n" for size in (1, 2, 8)))
    for index in range(27):
        leaf = farm.write(f"tree/{index // 9}/{index // 3 % 3}/{index % 3}/file", str(index))
    (farm.project / "tree/loop").symlink_to(".")
    script = EXAMPLES / "tree_hash/tree_hash.py"
    hash_tree = runpy.run_path(str(script))["hash_tree"]  # outside a worker, it runs inline
    expected = hash_tree("tree")

    for size in 1, 2, 8:
        words = f"{script}:hash_tree", json.dumps("tree"), "--pool", f"of{size}", "--wait"
        assert farm.json("submit", *words)["value"] == expected
        gauges = farm.gauges(f"of{size}")
        assert gauges.completed_tasks + gauges.reclaimed == 1 + 3 + 9 + 27
        assert gauges.size <= size and gauges.caller_run_fallbacks == 0

    leaf.write_text("changed")
    changed = farm.cli("tree", program=[sys.executable, script]).stdout.strip()
    assert expected != changed == hash_tree("tree")
