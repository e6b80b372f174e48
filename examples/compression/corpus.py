"""Real text that every machine with Python has."""

import sysconfig
from pathlib import Path


def python_sources(context):
    """The standard library's modules in alphabetical order, up to the size asked for."""
    size = 1000 * context.parameters["kilobytes"]
    text = bytearray()
    for module in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py")):
        text += module.read_bytes()
        if len(text) >= size:
            return bytes(text[:size])
    raise ValueError(f"this Python's library has only {len(text) // 1000} kB of sources")
