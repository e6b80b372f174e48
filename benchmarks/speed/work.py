"""The tasks, the same for every contender."""

from dataclasses import dataclass

from metewand_worker import fan_out

LEAF_SECONDS = 0.01


@dataclass
class Order:
    number: int
    customer: str
    prices: list[float]


def nothing(item=None):
    return None


def echo(value):
    return value


def count_leaves(depth):
    return sum(fan_out(count_leaves, [depth - 1] * 2)) if depth else 1


def count_leaves_on_dask(depth):
    from distributed import worker_client

    if depth == 0:
        return 1
    with worker_client() as client:
        return sum(client.gather(client.map(count_leaves_on_dask, [depth - 1] * 2, pure=False)))


def spin(steps):
    total = 0
    for step in range(steps):
        total += step
    return total


def spin_tree(depth, steps):
    if depth == 0:
        return spin(steps)
    return sum(fan_out(spin_subtree, [(depth - 1, steps)] * 2))


def spin_subtree(shape):
    return spin_tree(*shape)


def many_children(count):
    return len(fan_out(nothing, range(count)))
