"""Parses /proc/PID/stat."""


def fields(line: bytes) -> list[bytes]:
    """Splits the line from the state on. The name before that may hold spaces and brackets."""
    return line.rpartition(b")")[2].split()
