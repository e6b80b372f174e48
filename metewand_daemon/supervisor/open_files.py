"""Shares out the daemon's file descriptors, since ZeroMQ aborts if none is left for a new peer.

Each listener's clients get a quarter, and the workers a little more. The rest is room for the
connections that ZeroMQ accepts before the loop can close them.
"""

import resource

_OWN_FILES = 64


def limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def most_clients() -> int:
    return max((limit() - _OWN_FILES) // 4, 4)


def most_workers() -> int:
    return max((limit() - _OWN_FILES) // 8, 4)  # each takes three descriptors
