"""Adds to a snapshot the files that a manifest's entry lists: its command's and its `sources`."""

import glob
import os
from collections.abc import Sequence

from metewand_daemon.client.snapshots.collector import Collector
from metewand_daemon.client.snapshots.patterns import match_files, no_match
from metewand_daemon.errors import SetupError


def take_command(collector: Collector, words: Sequence[str], base: str) -> None:
    """Takes each file that one of a command's words names from `base`."""
    for index, word in enumerate(words):
        path = os.path.normpath(os.path.join(base, word))
        is_on_the_path = index == 0 and "/" not in word
        if os.path.isabs(word) or is_on_the_path or not os.path.isfile(path):
            continue
        if collector.reader.kind(path) != "file":
            where = collector.reader.where
            raise SetupError(f"The command needs {path}, and there is no such file{where}.")
        take_patterns(collector, [glob.escape(word)], base)


def take_patterns(collector: Collector, patterns: Sequence[str], base: str) -> None:
    """Takes what an entry's `sources` match. Another revision may lack some of it."""
    for pattern in patterns:
        files = match_files(collector.reader, base, pattern, collector.code.skips)
        if not files and collector.reader.view is None:
            raise no_match("sources", pattern, base)
        collector.take_files(files)
        for file in {os.path.dirname(it): it for it in files if it.endswith(".py")}.values():
            collector.take_code(file)
            collector.search(os.path.dirname(collector.code.top_package(file) or file))
