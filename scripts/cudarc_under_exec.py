#!/usr/bin/env python3
"""Runs cudarc's own examples and driver tests under `tidelock exec`, one process each, and counts them.

    pip install nvidia-cuda-nvrtc-cu12==12.9.86    # cudarc compiles its test kernels at run time
    cargo build --release -p tidelock-cli && python3 scripts/cudarc_under_exec.py

It builds a copy of the source that cargo fetched, under target/cudarc.
"""

import collections
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FEATURES = "std,driver,nvrtc,cupti,cufile,dynamic-loading,cuda-12090"
COPY = ROOT / "target/cudarc"


def output_of(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def build():
    """Returns each example's and test's name and command."""
    packages = json.loads(output_of("cargo", "metadata", "--format-version", "1", cwd=ROOT))["packages"]
    source = next(Path(found["manifest_path"]).parent for found in packages if found["name"] == "cudarc")
    if not COPY.exists():
        shutil.copytree(source, COPY)
        with open(COPY / "Cargo.toml", "a") as manifest:
            manifest.write("\n[workspace]\n")
    features = ["--no-default-features", "--features", FEATURES]
    output_of("cargo", "build", "--examples", *features, cwd=COPY)
    messages = output_of("cargo", "test", "--no-run", "--lib", "--message-format=json", *features, cwd=COPY)
    tests = next(filter(None, (json.loads(line).get("executable") for line in messages.splitlines())))
    for example in sorted(COPY.glob("examples/*.rs")):
        yield "example", example.stem, [COPY / "target/debug/examples" / example.stem]
    for name in re.findall(r"^(driver::\S+): test$", output_of(tests, "--list", cwd=COPY), re.M):
        yield "test", name, [tests, "--include-ignored", "--exact", name]


def main():
    nvrtc = os.pathsep.join(str(Path(folder, "nvidia/cuda_nvrtc/lib")) for folder in sys.path)
    environment = {**os.environ, "LD_LIBRARY_PATH": nvrtc, "RUST_BACKTRACE": "0"}
    totals = collections.Counter()
    for kind, name, command in build():
        words = [ROOT / "target/release/tidelock", "exec", "--json", "--devices=2", "--timeout=120", *command]
        run = subprocess.run(words, cwd=COPY, env=environment, capture_output=True, text=True)
        report = json.loads(run.stdout.splitlines()[-1])
        errors = sorted({found["kind"] for found in report["findings"] if found["severity"] == "error"})
        panic = re.search(r"panicked at (\S+):\n(.{0,90})", run.stdout + run.stderr)
        verdict = "fails" if report["failure"] else "passes" if report["processes"] else "calls no driver"
        totals[kind, verdict] += 1
        details = errors + report["unsupported"] + [refused["name"] for refused in report["refused"]]
        print(f"{verdict:16}{name}", *details, *(panic.groups() if panic and report["failure"] else []))
    for (kind, verdict), count in sorted(totals.items()):
        print(f"{kind}: {count} {verdict}")


main()
