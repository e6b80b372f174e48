import argparse
import os
from concurrent.futures import ProcessPoolExecutor

parser = argparse.ArgumentParser()
parser.add_argument("names", nargs="+")
parser.add_argument("--to", default="nowhere")
args = parser.parse_args()


def sync(name):
    verb = "would copy" if os.environ.get("DRY_RUN") else "copied"
    return f"{verb} {name} to {args.to}"


if __name__ == "__main__":
    with ProcessPoolExecutor(2) as pool:
        print(*pool.map(sync, args.names), sep="\n")
