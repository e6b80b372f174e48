"""The functions that `time` and `doctor --calibrate` run. Stored runs name this module."""


def no_data(context: object) -> None:
    pass


def fixed_work(data: object, context: object) -> int:
    """Does some tens of milliseconds of arithmetic, allocation and scattered memory access."""
    numbers = [number * 7919 % 100_003 for number in range(100_000)]
    return sum(sorted(numbers)[::2])
