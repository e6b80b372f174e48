"""How much of a long answer goes into one reply."""

import sqlite3
from collections.abc import Sequence
from typing import Any

_PAGE_BYTES = 1 << 20


def fill_page(rows: sqlite3.Cursor) -> list[Sequence[Any]]:
    """Takes rows until their blobs fill a page, and at least one if there is any."""
    page, size = [], 0
    for row in rows:
        page.append(row)
        size += sum([len(cell) for cell in row if type(cell) is bytes])
        if size > _PAGE_BYTES:
            break
    rows.close()  # which ends its read of the store
    return page
