import json
import subprocess
import sys

import pytest

RACE = """
import torch
def race():
    x = torch.ones(4, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        x.sum()
"""

RANKS = """
import torch, torch.distributed as dist
from torch.distributed.fsdp import fully_shard
dist.init_process_group("nccl")
torch.cuda.set_device(rank := dist.get_rank())
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))
expected = model(torch.ones(4))
for part in (*model.cuda(), model):
    fully_shard(part)
for _ in range(2):
    result = model(torch.ones(4, device="cuda"))
    result.sum().backward()
torch.testing.assert_close(result.cpu(), expected)
x = torch.ones(4, device="cuda")
work = dist.all_reduce(x, async_op=True)
if rank == 0:
    work.wait()
assert x.tolist() == [2] * 4
dist.destroy_process_group()
"""


def run(folder, source, *options, launcher=()):
    (folder / "script.py").write_text(source)
    command = [sys.executable, *launcher, "-m", "tidelock", "run", *options, "script.py", "--json"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=200, check=False)


def test_a_race_as_json_a_program_and_a_page(tmp_path):
    source = RACE + "race(); print(*__import__('sys').argv, end='')"
    done = run(tmp_path, source, "--json", "--save", "run.tide", "--html", "run.html")
    output, report = done.stdout.splitlines()
    (finding,) = json.loads(report)["findings"]
    assert (done.returncode, output) == (1, "script.py --json")
    assert [access["location"] for access in finding["accesses"]] == ["script.py:6", "script.py:4"]
    saved = (tmp_path / "run.tide").read_text().splitlines()
    assert [saved[line - 1].split("  #")[0] for line in finding["lines"]] == finding["statements"]
    assert "<b>race</b>" in (tmp_path / "run.html").read_text()


@pytest.mark.parametrize(
    ("source", "options", "status", "words"),
    [
        ("import torch; torch.ones(1).cuda()", (), 0, "no errors"),
        ("raise SystemExit(3)", (), 1, "exited with status 3"),
        ("import torch; torch.cuda.FloatTensor(1)", (), 2, "not supported"),
        ("pass", (), 2, "never used"),
        ("pass", ("--save", "script.py"), 2, "would overwrite"),
    ],
)
def test_exit_status(tmp_path, source, options, status, words):
    done = run(tmp_path, source, *options)
    assert done.returncode == status and words in done.stdout + done.stderr, done


def test_ranks_run_fsdp_and_only_the_one_that_does_not_wait_races(tmp_path):
    launcher = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2")
    # The launcher stops every rank as soon as one fails.
    done = run(tmp_path, RANKS, "--json", launcher=(*launcher, "--monitor-interval=3"))
    reports = [json.loads(line) for line in done.stdout.splitlines() if line]
    helps = sorted([error["help"] for error in report["findings"]] for report in reports)
    assert [report["failure"] for report in reports] == [None, None], done.stderr
    assert helps[0] == [] and len(helps[1]) == 1 and "`wait()`" in helps[1][0]


def test_pytest_runs_what_it_skipped_and_fails_each_test_that_races(pytester):
    tests = """
import pytest
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")
def test_first(): race()
def test_clean(): assert torch.ones(1, device="cuda").is_cuda
def test_same_lines(): race()
"""
    pytester.makepyfile(RACE + tests)
    pytester.runpytest_inprocess().assert_outcomes(skipped=3)
    result = pytester.runpytest_subprocess("--tidelock")
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(["*error[[]race[]]*"])


def test_a_loop_that_never_waits_declares_no_more_streams_as_it_goes(tmp_path):
    # The checker can forget a stream only once the host has waited for it.
    source = """
import torch
side = torch.cuda.Stream()
for _ in range(50):
    with torch.cuda.stream(side):
        batch = torch.ones(4).pin_memory().cuda(non_blocking=True)
    torch.cuda.current_stream().wait_stream(side)
    batch.record_stream(torch.cuda.current_stream())
    batch.sum()
"""
    assert run(tmp_path, source, "--save", "run.tide").returncode == 0
    assert sum(line.startswith("stream ") for line in (tmp_path / "run.tide").read_text().splitlines()) == 3
