"""Time the proof of a thermostat's band over 10, 100 and 1,000 switches.

python benchmarks/switches.py
"""

import math
import time

import synth

PERIOD = 10 * math.log(32 / 28 * 22 / 18)  # of two switches, with the middle loss


def thermostat(switches: int) -> synth.Problem:
    return synth.Problem(
        horizon=round(switches * PERIOD / 2),
        start_mode="heating",
        initial={"room": [18.5, 19]},
        constants={"loss": [0.099, 0.101]},
        modes={
            "heating": {"dynamics": {"room": "5 - loss*room"}},
            "idle": {"dynamics": {"room": "-loss*room"}},
        },
        events=[
            {"from": "heating", "when": "room >= 22", "to": "idle"},
            {"from": "idle", "when": "room <= 18", "to": "heating"},
        ],
        spec={"band": "always (17.75 <= room <= 22.5)"},
    )


def main() -> None:
    synth.verify(thermostat(10))
    print("| Switches | Verdict | Seconds | Processor seconds | ms per switch |\n|---|---|---|---|---|")
    for switches in 10, 100, 1000:
        start, used = time.perf_counter(), time.process_time()
        result = synth.verify(thermostat(switches))
        seconds, used = time.perf_counter() - start, time.process_time() - used
        print(
            f"| {switches:,} | {result.verdict} | {seconds:.2f} | {used:.2f} | {1000 * used / switches:.1f} |"
        )


if __name__ == "__main__":
    main()
