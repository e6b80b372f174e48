import enum
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial


class Status(enum.Enum):
    NEW = 1
    PAID = 2


@dataclass(frozen=True)
class Order:
    number: int
    price: Decimal
    status: Status = Status.NEW


class Declined(Exception):
    def __init__(self, order, limit):
        super().__init__(order, limit)
        self.order, self.limit = order, limit


def pay(order, limit):
    if order.price > limit:
        raise Declined(order, limit)
    return replace(order, status=Status.PAID)


if __name__ == "__main__":
    orders = [Order(1, Decimal("9.99")), Order(2, Decimal("250.00"))]
    with ProcessPoolExecutor(2) as pool:
        for future in [pool.submit(partial(pay, limit=100), order) for order in orders]:
            try:
                print(future.result(), future.result().status is Status.PAID)
            except Declined as error:
                print(error.order, "is over", error.limit, "in pay" in str(error.__cause__))
