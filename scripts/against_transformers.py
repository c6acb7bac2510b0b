#!/usr/bin/env python3
"""Requires the `generate` example to give the ids of the `transformers` package, within each budget.

pip install torch transformers
python3 scripts/against_transformers.py [--model DIR_OR_NAME] [--backend opencl] [--tokens N]
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPTS = [
    "The",
    "A compiler turns source code into",
    "Über den Wolken, 雲の上で, 🙂",
    "def fibonacci(n):\n    if n < 2:\n",
    # Several pages of cache, and more tokens than one pass takes.
    " ".join(f"Room {number} is on floor {number // 4}." for number in range(40)),
]
BUDGETS_MIB = [32, 64, 200, 1024]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--backend", default="opencl")
    parser.add_argument("--tokens", type=int, default=40)
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model)
    weight_bytes = sum(4 * parameter.numel() for parameter in model.parameters())
    expected: list[list[int]] = []
    for prompt in PROMPTS:
        inputs = tokenizer(prompt, return_tensors="pt")
        ids = model.generate(**inputs, do_sample=False, max_new_tokens=options.tokens)
        expected.append(ids[0, inputs["input_ids"].shape[1] :].tolist())

    manifest = Path(__file__).resolve().parent.parent / "Cargo.toml"
    command = ["cargo", "run", "-q", "--release", f"--manifest-path={manifest}", "--example=generate", "--"]
    command += [f"--{name}={value}" for name, value in vars(options).items()]
    command += [f"--prompt={prompt}" for prompt in PROMPTS]
    failed = False
    for budget in BUDGETS_MIB:
        output = subprocess.check_output([*command, "--json", f"--budget={budget}MiB"])
        report = json.loads(output.splitlines()[-1])
        equal = sum(ours == theirs for ours, theirs in zip(report["tokens"], expected, strict=True))
        device_mib = report["peak_device_bytes"] / 2**20
        pinned = report["peak_pinned_bytes"] / weight_bytes
        print(
            f"{budget} MiB: {equal} of {len(PROMPTS)} prompts equal, {device_mib:.1f} MiB on the device, "
            f"{pinned:.3f} times the weights pinned, {report['written_back_bytes'] / 2**20:.0f} MiB swapped out"
        )
        failed |= equal < len(PROMPTS) or device_mib > budget or pinned > 1.15
    sys.exit(failed)


if __name__ == "__main__":
    main()
