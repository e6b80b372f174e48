"""A task that runs on top of its waiting parent has its own event loop, and costs no descriptor."""

from tests.system.pools.tools import start

SOURCE = """
    import asyncio, os
    from metewand_worker import fan_out

    async def tree(depth):
        await asyncio.sleep(0)
        me = asyncio.current_task()
        leaves = sum(fan_out(tree, [depth - 1] * 2)) if depth else 1
        await asyncio.sleep(0)
        assert asyncio.current_task() is me
        return leaves

    def squares(count):
        yield from (number**2 for number in range(count))

    def descriptors(depth):
        if depth == 50:
            os.chdir("/")
        here = os.getcwd()
        count = fan_out(descriptors, [depth - 1])[0] if depth else len(os.listdir("/proc/self/fd"))
        assert os.getcwd() == here
        return count
"""


def test_tasks_and_their_children_may_be_coroutines_and_generators(farm):
    client = start(farm, size=1)
    farm.write("nested.py", SOURCE)
    assert client.submit("nested.py:tree", 3).result() == 8
    assert client.submit("nested.py:squares", 3).result() == [0, 1, 4]


def test_the_deepest_wait_holds_hardly_more_descriptors_than_none(farm):
    client = start(farm, size=1)
    farm.write("nested.py", SOURCE)
    alone, deepest = (client.submit("nested.py:descriptors", n).result() for n in (0, 99))
    assert deepest <= alone + 4
