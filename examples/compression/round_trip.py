"""The evaluator. It runs in a process of its own, off the clock."""

import bz2
import lzma
import zlib

from metewand_worker import Evaluation

DECOMPRESSORS = {"zlib": zlib.decompress, "bz2": bz2.decompress, "lzma": lzma.decompress}


def evaluate(text, result, context):
    compressed = result["compressed"]
    try:
        is_intact = DECOMPRESSORS[result["format"]](compressed) == text
    except (zlib.error, lzma.LZMAError, OSError, ValueError):
        is_intact = False
    ratio = len(text) / max(len(compressed), 1)
    return Evaluation({"shrinkage": ratio}, "reached" if is_intact else "invalid")
