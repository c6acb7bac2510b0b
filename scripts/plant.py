#!/usr/bin/env python3
"""Breaks the runtime in each known way, in a copy, and requires the named test to notice.

    python3 scripts/plant.py [WORD...]     # only the faults whose names contain a word
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "target" / "planted"
SUITES = {
    "conformance": ["-p", "tidelock-tests", "--test", "conformance"],
    "engine": ["-p", "tidelock-model", "--test", "engine"],
    "loom": ["-p", "tidelock-tests", "--test", "loom"],
}

# A name, the suite and test that must fail, and edits under core/src: (file, code, replacement).
FAULTS = [
    ("P1: a release forgets the readers", "conformance", "sim::xla::xla_22_a_late_reader_sees_the_old_bytes",
     [("engine/hazards.rs", "last.join(&self.whole.reads);", "")]),
    ("P2: a merge forgets one block's uses", "conformance",
     "sim::rmm::rmm_23_merged_and_split_blocks_keep_every_dependency",
     [("engine/pool/mod.rs", "block.uses.join(&next.uses);", "")]),
    ("P3: finished events are never recycled", "engine",
     "scale::p3_ten_million_dependent_operations_stay_within_a_fixed_bound",
     [("engine/marks.rs", "if mark.refs == 0 {", "if false {")]),
    ("P4: a wait returns before its value is published", "loom", "p4_wait_then_query",
     [("engine/retire.rs", "|s| s.0 <= position", "|s| s.0 < position"),
      ("api/timeline.rs", "Reach::Reached => continue,",
       "Reach::Reached => continue, Reach::Issued(point) if engine.is_finished(point) => continue,")]),
    ("P5: a drop calls the driver", "conformance",
     "standin::teardown::drops_call_no_driver_and_the_next_runtime_cleans_up",
     [("runtime/state.rs", "note(&mut locked);", "note(&mut locked); locked.settle();")]),
    ("P5: the exit hook does not wait for calls", "loom", "p5_the_exit_gate",
     [("runtime/exit.rs", "while locked.calls > 0", "while false")]),
    ("P6: only the last reader is remembered", "engine", "waits::p6_a_write_follows_the_read_on_another_stream",
     [("engine/hazards.rs", "return self.reads.add(touch.by);", "self.reads.clear(); return self.reads.add(touch.by);")]),
    ("P7: a wait that another implies is sent", "engine", "waits::every_dependency_is_kept_and_no_wait_is_implied",
     [("engine/issue.rs", "other != key &&", "other != key && false &&")]),
    ("P7: a late event claims work that is not issued", "loom", "p7_two_streams_record_on_each_other",
     [("engine/marks.rs", "point: slot.at(stream.issued),", "point: slot.at(stream.submitted),")]),
    ("P8: a future registers after letting go of the lock", "loom", "p8_signal_against_registration",
     [("runtime/wait.rs", "let ticket = locked", "locked.unlocked(|| ()); let ticket = locked")]),
    ("P8: a thread sleeps after letting go of the lock", "loom", "p8_signal_against_a_sleeping_thread",
     [("runtime/wait.rs", "self.sleep([left,", "self.unlocked(|| ()); self.sleep([left,")]),
    ("P9: a failure poisons nothing", "engine", "random::failure_reaches_the_dependents_of_held_work_and_nothing_else",
     [("engine/failure.rs", "Some(error) => self.poison(used.buffer, used.range(), error),", "Some(_) => {}")]),
    ("P9: the last signaller goes unnoticed", "loom", "p9_abandonment_against_a_waiter",
     [("engine/timelines.rs", "self.recheck(key, 0..=u64::MAX);", "")]),
    ("P10: one thread runs all closures", "conformance", "standin::callbacks::a_blocked_closure_stops_only_its_own_stream",
     [("runtime/helpers.rs", "if self.helpers.free > 0", "if self.helpers.running > 0")]),
    ("P11: host memory is reused while it is in transit", "conformance",
     "sim::transfers::a_dropped_transfer_keeps_its_memory_until_it_ends",
     [("engine/issue.rs", "if plan.skip.is_some() => self.give_back_host(host),", "if true => self.give_back_host(host),")]),
    ("P12: new work overtakes held work", "conformance",
     "sim::timelines::held_work_keeps_its_order_and_holds_only_its_dependents",
     [("engine/streams.rs", "self.turn(slot) == Turn::Clear && self.in_flight", "self.in_flight")]),
    ("residency: a written copy is dropped", "engine", "residents::eviction_never_changes_a_result",
     [("engine/residency.rs", "self.write_back(pool, self.residency.shelves[pool].write_backs, victims);", "")]),
    ("residency: the least recently used goes", "engine",
     "streaming::a_cyclic_pass_keeps_most_of_the_pool_and_hides_the_shorter_of_copy_and_compute",
     [("engine/eviction.rs", "self.entries[key].used_at < incoming.last_use", "true")]),
    ("residency: held work is not waited for", "conformance",
     "sim::residency::streaming_waits_for_held_work_that_needs_no_signal",
     [("runtime/residency.rs", "!holders.is_empty() ||", "")]),
    ("residency: a last write-back holds up the others", "conformance",
     "sim::residency::a_dropped_resident_with_a_held_write_holds_up_no_other",
     [("engine/residency.rs", "held.unwrap_or(", "None.unwrap_or(")]),
    ("residency: a fetch goes on after shutdown", "conformance", "standin::residency::shutdown_ends_a_fetch_that_waits",
     [("runtime/residency.rs", "self.check_open()?; if is_last", "if is_last")]),
    ("pools: nobody gives way", "conformance", "sim::several_pools::small_requests_pass_a_large_one_only_for_so_long",
     [("engine/pool/queue.rs", "is_behind && self.stats", "false && self.stats")]),
    ("trace: shutdown does not wait for the writer", "conformance",
     "standin::traces::shutdown_waits_for_a_thread_that_is_writing_the_trace",
     [("runtime/sink.rs", "self.begin_call();", ""), ("runtime/sink.rs", "self.end_call();", "")]),
    ("loom: memory is freed before its uses finish", "loom", "p1_drop_against_completion",
     [("engine/pool/segments.rs", ".filter(|&key| self.blocks[key].uses.is_empty())", "")]),
    ("loom: a cancelled future stays registered", "loom", "a_future_is_cancelled_as_it_completes",
     [("runtime/wait.rs", "_waker = locked.engine.unregister(&wants, ticket)", "_waker = Some(())")]),
    ("loom: a callback misses an end that came first", "loom", "a_callback_is_registered_as_its_operation_completes",
     [("engine/watch.rs", "if self.is_settled(point) &&", "if false &&")]),
    ("loom: the limit is one too high", "loom", "p12_back_pressure",
     [("engine/streams.rs", "self.in_flight(slot) < self.settings", "self.in_flight(slot) <= self.settings")]),
    ("loom: a donation counts the handles too late", "loom", "a_buffer_is_frozen_as_it_is_donated",
     [("api/buffer.rs", "match unique {", "self.handle.core.lock()?; match unique || self.handle.is_unique() {")]),
    ("loom: shutdown does not wait for calls", "loom", "shutdown_against_submit",
     [("runtime/shutdown.rs", "&& state.calls == 0", "")]),
]


def passes(suite, test):
    """Whether the test passes in the copy. It must build, and exist."""
    environment = os.environ | {"CARGO_TARGET_DIR": str(WORK / ("loom" if suite == "loom" else "target")), "RUST_BACKTRACE": "0"}
    if suite == "loom":
        environment["RUSTFLAGS"] = "--cfg loom"
    unoptimised = [f"--config=profile.dev{part}.opt-level=0" for part in ("", ".package.tidelock", ".package.tidelock-sim")]
    options = {"cwd": WORK / "source", "env": environment, "capture_output": True, "text": True}
    command = ["cargo", *unoptimised, "test", *SUITES[suite]]
    listed = subprocess.run([*command, "--", "--list"], **options)
    if f"{test}: test" not in listed.stdout:
        sys.exit(f"{test} does not build, or does not exist:\n{listed.stderr}")
    return subprocess.run([*command, "--", "--exact", test], **options).returncode == 0


def plant(file, code, replacement):
    path = WORK / "source/core/src" / file
    pattern = r"\s*".join(map(re.escape, re.findall(r"\w+|\S", code)))
    text, count = re.subn(pattern, lambda _: replacement, path.read_text())
    if count != 1:
        sys.exit(f"`{code}` occurs {count} times in {file}; update this script")
    path.write_text(text)


def main():
    shutil.copytree(ROOT, WORK / "source", ignore=shutil.ignore_patterns("target", ".git", "corpus"), dirs_exist_ok=True)
    missed = 0
    for name, suite, test, edits in FAULTS:
        if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
            continue
        try:
            for edit in edits:
                plant(*edit)
            survived = passes(suite, test)
        finally:
            for file, *_ in edits:
                shutil.copyfile(ROOT / "core/src" / file, WORK / "source/core/src" / file)
        missed += survived
        print(f"{'MISSED' if survived else 'caught'}  {name}  ({test})", flush=True)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
