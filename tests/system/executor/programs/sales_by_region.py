from concurrent.futures import ProcessPoolExecutor

import pandas as pd


def summarize(item):
    region, frame = item
    weekly = frame.set_index("day")["amount"].resample("W").sum()
    return pd.Series({"best_week": weekly.idxmax(), "total": weekly.sum()}, name=region)


if __name__ == "__main__":
    sales = pd.DataFrame(
        {
            "day": pd.date_range("2024-01-01", periods=90),
            "region": pd.Categorical(["north", "south", "west"] * 30),
            "amount": [n * 37 % 101 for n in range(90)],
        }
    )
    with ProcessPoolExecutor(max_workers=1) as pool:
        print(pd.DataFrame(pool.map(summarize, sales.groupby("region", observed=True))))
