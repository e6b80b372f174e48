"""How often verdicts are wrong, on simulated machines where the truth is known.

Run from the repository's root: python -m benchmarks.simulate_verdicts [TRIALS]
"""

import sys

from tests.analysis.scenarios import DESIGNS, MACHINES, measure


def main(trials: int) -> None:
    print("| Design | Machine | False verdicts | Coverage | 10% slowdown found |")
    print("|---|---|--:|--:|--:|")
    for design_name, design in DESIGNS.items():
        for machine_name, machine in MACHINES.items():
            same = measure(machine, trials, **design)
            slowed = measure(machine, trials, slowdown=1.1, **design)
            figures = f"{same.any_verdict:.1%} | {slowed.covered:.1%} | {slowed.slower:.1%}"
            print(f"| {design_name} | {machine_name} | {figures} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 4000)
