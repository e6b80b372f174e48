"""The program that lists a suite: it reads a file with a `Query`, and writes a `Listing`."""

import os
import sys
from importlib import import_module
from pathlib import Path

from msgspec import json

from metewand_worker.loading.importer import format_traceback
from metewand_worker.suites.model import Listing, Query


def main() -> None:
    answer, question = Path(sys.argv.pop()), Path(sys.argv.pop())
    query = json.decode(question.read_bytes(), type=Query)
    sys.path.append(os.getcwd())
    try:
        listing = import_module(query.suite.adapter).list_benchmarks(query)
    except (Exception, SystemExit) as error:
        listing = Listing("", [], error=format_traceback(error))
    if listing is not None:
        answer.write_bytes(json.encode(listing))
    sys.stdout.flush()
    os._exit(0)  # whatever threads the suite has started


if __name__ == "__main__":
    main()
