"""Tries cargo-mutants' mutants of the engine or the checker, and lists those that no test catches.

    python3 scripts/mutants engine|checker [--iterate]     # --iterate skips those that were caught before

It needs cargo-mutants, and tree-sitter and tree-sitter-rust from PyPI. `cargo mutants` builds once for each
mutant, which takes most of a day on two cores. This builds once, and runs only the tests that reach a mutant.
"""

import argparse
import json
import os
import re
import resource
import select
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from weave import weave

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "target" / "mutants"
# The package, its files to mutate, its root file, and the tests.
SUBJECTS = {
    "engine": ("tidelock", "core/src/engine/**", "core/src/lib.rs",
               "-p tidelock -p tidelock-model -p tidelock-tests --lib --test engine --test conformance --test backends"),
    "checker": ("tidelock-trace", "sim/trace/src/checker/**", "sim/trace/src/lib.rs",
                "-p tidelock-trace -p tidelock-sim --lib --test programs --test driver"),
}
# Tests that need a device or another build, or that take many seconds.
SKIPPED = re.compile(r"^(gpu|opencl)::|examples::|absent::|a_million|ten_million|thirty_seconds")
# A mutant counts as missed once its likeliest tests have passed for this long.
PATIENCE_SECONDS = 8
# A mutant may allocate without end.
MEMORY_BYTES = 5 << 30
ENVIRONMENT = os.environ | {
    "CARGO_TARGET_DIR": str(WORK / "target"), "RUSTFLAGS": "--cap-lints allow", "RUST_BACKTRACE": "0",
    "OCL_ICD_VENDORS": os.devnull, "PROPTEST_MAX_SHRINK_ITERS": "0",
}


@dataclass
class Test:
    program: str
    folder: Path
    name: str
    seconds: float = 0
    reaches: set = field(default_factory=set)

    def run(self, limit, **variables):
        process = subprocess.Popen(
            [self.program, "--exact", self.name], cwd=self.folder, env=ENVIRONMENT | variables, start_new_session=True,
            stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES)))
        handle = os.pidfd_open(process.pid)
        ended, *_ = select.select([handle], [], [], limit)
        os.close(handle)
        if not ended:
            os.killpg(process.pid, signal.SIGKILL)
        failed = process.wait() != 0
        return "hung" if not ended else "failed" if failed else "passed"


def build_tests(source, selection):
    """Builds the tests, and runs each once to learn its time and the mutants that it reaches."""
    command = ["cargo", "test", "--no-run", "--message-format=json-render-diagnostics", *selection.split()]
    built = subprocess.run(command, cwd=source, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True, check=True)
    reached = WORK / "reached"
    for artifact in map(json.loads, built.stdout.splitlines()):
        if not (artifact.get("executable") and artifact["profile"]["test"]):
            continue
        program, folder = artifact["executable"], Path(artifact["manifest_path"]).parent
        listing = subprocess.run([program, "--list"], cwd=folder, env=ENVIRONMENT, capture_output=True, text=True).stdout
        for name in re.findall(r"^(.*): test$", listing, re.MULTILINE):
            if SKIPPED.search(name):
                continue
            test, start = Test(program, folder, name), time.monotonic()
            reached.write_text("")
            if test.run(300, MUTANTS_REACHED=str(reached)) != "passed":
                sys.exit(f"{name} does not pass with no mutant")
            test.seconds, test.reaches = time.monotonic() - start, set(map(int, reached.read_text().split()))
            yield test


def hunt(mutant, tests, catches):
    """Runs the tests that reach a mutant, first those that are quick and have caught others in its file."""
    reaching = [test for test in tests if mutant.number in test.reaches]
    # The tests of a large suite are much alike, so each is less likely to add anything.
    sizes = Counter(test.program for test in reaching)

    def cost(test):
        return (test.seconds + 0.01) / (catches[mutant.file, test.name] / 4 + 10 / sizes[test.program])

    start = time.monotonic()
    for test in sorted(reaching, key=cost):
        if time.monotonic() - start > PATIENCE_SECONDS:
            break
        if (ending := test.run(2 + 8 * test.seconds, MUTANT=str(mutant.number))) != "passed":
            catches[mutant.file, test.name] += 1
            return ending, test.name
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("subject", choices=SUBJECTS)
    parser.add_argument("--iterate", action="store_true")
    arguments = parser.parse_args()
    package, files, library, selection = SUBJECTS[arguments.subject]
    source, saved = WORK / "source", WORK / f"{arguments.subject}.json"
    shutil.rmtree(source, ignore_errors=True)
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns("target", ".git", "corpus"), copy_function=shutil.copy)
    mutants = weave(source, package, files, library, ENVIRONMENT)
    viable, tests = [mutant for mutant in mutants if mutant.viable], list(build_tests(source, selection))

    caught = json.loads(saved.read_text()) if arguments.iterate and saved.exists() else {}
    catches = Counter((key.split()[0], name) for key, (_, name) in caught.items())
    for mutant in viable:
        if catch := caught.get(mutant.key) or hunt(mutant, tests, catches):
            caught[mutant.key] = catch
            saved.write_text(json.dumps(caught))
        else:
            print(f"MISSED {mutant.name}", flush=True)
    endings = Counter(caught[mutant.key][0] for mutant in viable if mutant.key in caught)
    share = endings.total() / len(viable)
    print(f"{len(mutants)} mutants, {len(viable)} viable: {endings['failed']} fail a test and {endings['hung']} hang one, {share:.1%}")
    return 0 if share >= 0.9 else 1


if __name__ == "__main__":
    sys.exit(main())
