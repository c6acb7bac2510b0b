#!/usr/bin/env python3
"""Times the `generate` example at three budgets, against itself with everything resident.

python3 scripts/streaming_cost.py [--model DIR_OR_NAME] [--backend opencl] [--tokens N] [--rounds N]

Speeds are medians of interleaved runs with no trace. The last column comes from traced runs: the time from the
first operation to the last, over the busier of the compute stream and the weights' load stream.
"""

import argparse
import json
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

RESIDENT = "2GiB"
BUDGETS = [RESIDENT, "256MiB", "128MiB", "32MiB"]


def over_ideal(trace: Path) -> float:
    events = json.loads(trace.read_text())
    streams = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    operations = [event for event in events if event["ph"] == "X"]
    start: float = min(event["ts"] for event in operations if event["name"] == "embeddings")
    busy: dict[str, float] = defaultdict(float)
    for event in operations:
        busy[streams[event["tid"]]] += event["dur"] if event["ts"] >= start else 0
    end: float = max(event["ts"] + event["dur"] for event in operations)
    return (end - start) / max(busy["compute"], busy["weights loads"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--backend", default="opencl")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    manifest = Path(__file__).resolve().parent.parent / "Cargo.toml"
    command = ["cargo", "run", "-q", "--release", f"--manifest-path={manifest}", "--example=generate", "--"]
    command += [f"--{name}={getattr(options, name)}" for name in ("model", "backend", "tokens")]
    command += ["--prompt=A compiler turns source code into", "--json"]
    speeds: dict[str, list[float]] = defaultdict(list)
    ratios: dict[str, list[float]] = defaultdict(list)
    loaded_mib: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        for budget in BUDGETS * options.rounds:
            report = json.loads(subprocess.check_output([*command, f"--budget={budget}"]).splitlines()[-1])
            speeds[budget].append(report["tokens_per_s"])
            loaded_mib[budget] = report["loaded_bytes"] / len(report["tokens"][0]) / 2**20
            subprocess.check_output([*command, f"--budget={budget}", f"--trace={trace}"])
            ratios[budget].append(over_ideal(trace))

    print("| Budget | MiB loaded a token | Tokens a second | Over resident | Time over the busier stream |")
    for budget in BUDGETS:
        speed, resident = median(speeds[budget]), median(speeds[RESIDENT])
        print(
            f"| {budget} | {loaded_mib[budget]:.0f} | {speed:.1f} | {speed / resident:.2f} "
            f"| {median(ratios[budget]):.2f} |"
        )


if __name__ == "__main__":
    main()
