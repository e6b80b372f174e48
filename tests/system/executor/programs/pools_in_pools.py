from concurrent.futures import ProcessPoolExecutor

executor = ProcessPoolExecutor(max_workers=1)


def cell(row, column):
    return row * column


def row_total(row):
    with ProcessPoolExecutor(1) as columns:
        return sum(columns.map(cell, [row] * 4, range(4)))


if __name__ == "__main__":
    print(list(executor.map(row_total, [2, 3])))
