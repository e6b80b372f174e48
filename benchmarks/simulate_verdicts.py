"""How often verdicts are wrong, on simulated machines where the truth is known.

Run from the repository's root: python -m benchmarks.simulate_verdicts [TRIALS [TABLE...]]
"""

import sys

from tests.analysis import scenarios


def print_error_rates(trials: int) -> None:
    print("| Design | Machine | False verdicts | Coverage | 10% slowdown found |")
    print("|---|---|--:|--:|--:|")
    for design_name, design in scenarios.DESIGNS.items():
        for machine_name, machine in scenarios.MACHINES.items():
            same = scenarios.measure(machine, trials, **design)
            slowed = scenarios.measure(machine, trials, slowdown=1.1, **design)
            figures = f"{same.any_verdict:.1%} | {slowed.covered:.1%} | {slowed.slower:.1%}"
            print(f"| {design_name} | {machine_name} | {figures} |", flush=True)


def print_slow_calls(trials: int) -> None:
    designs = scenarios.SLOW_CALL_DESIGNS
    print(f"| Subject | Baseline | Machine | {' | '.join(designs)} |")
    print("|---|---|---|" + "--:|" * len(designs))
    for slow_calls in scenarios.SLOW_CALLS:
        sides = [f"{rate:.0%}, +{size:g}×" if rate else "none" for rate, size in slow_calls]
        for name in ("3% noise", "all of these"):
            rates = (
                scenarios.measure_slow_calls(slow_calls, scenarios.MACHINES[name], trials, **design)
                for design in designs.values()
            )
            cells = [f"{100 * faster:.1f} / {100 * slower:.1f}" for faster, slower in rates]
            print(f"| {' | '.join([*sides, name, *cells])} |", flush=True)


def print_stopping(trials: int) -> None:
    print("| Machine or code | False verdicts | Rounds | Gate passes | Gate fails |")
    print("|---|--:|--:|--:|--:|")
    for name in scenarios.STOPPING:
        runs = trials * (4 if name == "one side skewed by 5%" else 1)  # the nearest to the limit
        false, rounds = scenarios.measure_equal_sides(name, runs)
        passes, fails = scenarios.measure_gate(name, runs)
        print(f"| {name} | {false:.1%} | {rounds:.0f} | {passes:.1%} | {fails:.1%} |", flush=True)


# Each with the share of the trials that it makes.
TABLES = {
    "stopping": (print_stopping, 0.1),
    "counts": (print_error_rates, 1),
    "slow-calls": (print_slow_calls, 0.25),
}

if __name__ == "__main__":
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 4000
    for print_table, share in (TABLES[name] for name in sys.argv[2:] or TABLES):
        print_table(round(trials * share))
        print()
