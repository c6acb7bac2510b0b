import itertools
import random
import threading

import numpy as np
import pytest
import torch

import tidelock
from tidelock._checker import Ranges


def forked():
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    return side


def test_a_missing_wait_names_both_lines_and_the_allocation(verdict):
    def program(bug):
        x = torch.zeros(8, device="cuda")
        for _ in range(50):
            with torch.cuda.stream(side := forked()):
                x += 1  # here
            if not bug:
                torch.cuda.current_stream().wait_stream(side)
            x.sum()  # here
            torch.cuda.synchronize()

    error = verdict(program)
    assert error["count"] == 50 and "wait_stream" in error["help"]
    assert error["places"][2]["location"].endswith(f"test_races.py:{program.__code__.co_firstlineno + 1}")
    assert [access["call"] for access in error["accesses"]] == ["sum", "add_"]


def test_a_tensor_dropped_while_another_stream_uses_it(verdict):
    def program(bug):
        x = torch.ones(8, device="cuda")
        with torch.cuda.stream(side := forked()):
            x.sum()  # here
        if not bug:
            x.record_stream(side)
        del x
        torch.ones(8, device="cuda")  # here

    assert "record_stream" in verdict(program, "use-after-free")["help"]


def test_a_wait_between_the_free_and_the_next_allocation_is_in_time(verdict):
    def program(bug):
        x = torch.ones(8, device="cuda")
        with torch.cuda.stream(side := forked()):
            x.sum()  # here
        x.untyped_storage().resize_(0)
        if not bug:
            torch.cuda.current_stream().wait_stream(side)
        torch.ones(5000, device="cuda")  # here

    verdict(program, "use-after-free")


def test_record_stream_covers_only_its_own_stream(verdict):
    def program(bug):
        x = torch.ones(8, device="cuda")
        other = forked()
        with torch.cuda.stream(side := forked()):
            x.sum()  # here
        x.record_stream(other if bug else side)
        del x
        torch.ones(8, device="cuda")  # here

    verdict(program, "use-after-free")


def test_new_memory_is_ready_only_on_its_own_stream(verdict):
    def program(bug):
        side = torch.cuda.Stream()
        torch.ones(300, device="cuda")  # here
        x = torch.empty(300, device="cuda")
        if not bug:
            side.wait_stream(torch.cuda.current_stream())
        with side:
            x.zero_()  # here
        torch.cuda.current_stream().wait_stream(side)

    assert "freed tensor" in verdict(program)["message"]


def test_ranges_are_the_bytes_of_the_view():
    chance = random.Random(1)
    for _ in range(300):
        sizes, strides = ([chance.randrange(top) for _ in range(3)] for top in (5, 14))
        starts = [chance.randrange(30) for _ in range(chance.randrange(1, 4))]
        elements = {
            s + int(np.dot(at, strides)) for s in starts for at in itertools.product(*map(range, sizes))
        }
        found = [byte for pair in Ranges(starts, sizes, strides, 2).pairs() for byte in range(*pair)]
        assert found == sorted(2 * element + byte for element in elements for byte in (0, 1))


@pytest.mark.parametrize(
    "touch",
    [
        lambda x, row: x[row, ::2].sum(),
        lambda x, row: x[torch.tensor([row - 6], device="cuda")],
        lambda x, row: x.index_select(0, torch.tensor([row], device="cuda")),
        lambda x, row: x.gather(0, torch.full((1, 3), row, device="cuda")),
        lambda x, row: x.scatter_(0, torch.full((1, 3), row, device="cuda"), 1.0),
        lambda x, row: x.index_put_((torch.arange(6, device="cuda") == row,), torch.ones((), device="cuda")),
        lambda x, row: torch.nn.functional.embedding(torch.tensor([row], device="cuda"), x),
    ],
)
@pytest.mark.parametrize("row", [2, 3])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_only_the_elements_that_are_picked_can_race(touch, row, mode):
    with tidelock.check() as report, mode():
        x = torch.zeros(6, 4, device="cuda")
        with forked():
            x[3].fill_(1)
        touch(x, row)
    assert len(report.errors) == (row == 3), str(report)


def test_a_view_past_the_limit_is_said_to_be_inexact():
    with tidelock.check() as report:
        torch.zeros(200_000, device="cuda")[::2].sum()
    assert "not exact: a strided view" in str(report)


@pytest.mark.parametrize(
    ("touch", "races"),
    [
        (lambda array: array.fill(1), True),
        (lambda array: array.__setitem__(2, 1), True),
        (lambda array: array.__setitem__([6, 1], 1), True),
        (lambda array: np.add(array[::-1], 1, out=array[::-1]), True),
        (lambda array: np.copyto(np.reshape(array, (2, 4)), 1), True),
        (lambda array: torch.from_numpy(array[3:]).zero_(), True),
        (lambda array: torch.from_numpy(array[4:]).zero_(), False),
        (lambda array: array.__setitem__([6, 4], 1), False),
        (lambda array: array[4:].fill(1), False),
        (lambda array: (array.sum(), array[0], array.tolist(), array.copy().fill(1), np.sort(array)), False),
    ],
)
def test_numpy_views_of_pinned_memory_are_the_host(touch, races):
    with tidelock.check() as report:
        pinned = torch.zeros(8, pin_memory=True)
        array = pinned.numpy()
        pinned[:4].cuda(non_blocking=True)
        touch(array)
    assert len(report.errors) == races, str(report)


@pytest.mark.parametrize(
    "read",
    [repr, torch.Tensor.item, torch.Tensor.clone, lambda t: t.tolist(), lambda t: t.numpy()[0], np.asarray],
)
def test_a_download_read_early(read):
    with tidelock.check() as report:
        read(torch.ones(1, device="cuda").to("cpu", non_blocking=True))
    assert len(report.errors) == 1 and "synchronize" in report.errors[0]["help"]


@pytest.mark.parametrize(
    ("wait", "waits"),
    [
        (lambda x: x.sum().item(), True),
        (lambda x: x.cpu(), True),
        (lambda x: x.nonzero(), True),
        (lambda x: x[x > 0], True),
        (lambda x: x.tolist(), True),
        (lambda x: torch.ones(2).cuda(), True),
        (lambda x: torch.accelerator.synchronize(), True),
        (lambda x: torch.cuda.synchronize(1), False),
        (lambda x: torch.ones(2).cuda(non_blocking=True), False),
        (lambda x: x.__setitem__(0, 2.0), False),
        (lambda x: torch.nn.functional.one_hot(x.long(), 3), False),
        (lambda x: torch.cuda.current_stream().record_event().query(), False),
        (lambda x: list(iter(torch.cuda.current_stream().record_event().query, True)), True),
        (lambda x: list(iter(torch.cuda.current_stream().query, True)), True),
    ],
)
def test_which_calls_make_the_host_wait(wait, waits):
    with tidelock.check() as report:
        x = torch.ones(4, device="cuda")
        on_host = x.to("cpu", non_blocking=True)
        wait(x)
        on_host.sum()
    assert len(report.errors) == (not waits), str(report)


def test_backward_runs_on_the_streams_of_forward(verdict):
    def program(bug):
        weight, scale = torch.ones(4, device="cuda", requires_grad=True), torch.ones(4, device="cuda")
        main, shared = torch.cuda.current_stream(), weight * 2
        with torch.cuda.stream(side := forked()):
            left = shared * scale
        right = shared.sin()
        main.wait_stream(side)
        loss = (left + right).sum()
        other = forked()
        loss.backward()  # here
        with side if not bug else other:
            scale.data.zero_()  # here
        torch.cuda.synchronize()
        torch.testing.assert_close(weight.grad.cpu(), (2 + 2 * torch.tensor(2.0).cos()).expand(4))

    assert "`mul` on `stream" in verdict(program)["message"]


def test_a_graph_over_two_streams_computes_and_names_its_captured_line(verdict):
    def program(bug):
        x, total = torch.ones(4, device="cuda"), torch.zeros(4, device="cuda")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            with torch.cuda.stream(side := forked()):
                doubled = x * 2  # here
            if not bug:
                torch.cuda.current_stream().wait_stream(side)
            total += doubled  # here
            torch.cuda.current_stream().wait_stream(side)
        for value in (3, 4):
            x.fill_(value)
            graph.replay()
        assert total.tolist() == [14] * 4

    verdict(program)


def test_a_wait_in_a_capture():
    with tidelock.check() as report:
        x = torch.ones(4, device="cuda")
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            x.sum().item()
    assert [error["kind"] for error in report.errors] == ["bad-capture"]


def test_other_threads_are_recorded():
    with tidelock.check() as report:
        x, side = torch.ones(4, device="cuda"), forked()
        thread = threading.Thread(target=lambda: (torch.cuda.set_stream(side), x.zero_()))
        thread.start()
        thread.join()
        x.sum()
    assert [access["thread"] for access in report.errors[0]["accesses"]] == [
        "the main thread",
        "another thread",
    ]


def test_a_needless_synchronize_is_a_warning():
    with tidelock.check() as report:
        x = torch.ones(4, device="cuda")
        for _ in range(5):
            x += 1
            torch.cuda.synchronize()
    assert report.is_clean and [(found["kind"], found["count"]) for found in report.findings] == [
        ("needless-sync", 5)
    ]


def test_an_operator_that_does_not_declare_what_it_writes():
    library = torch.library.Library("hidden", "DEF")
    library.define("clear(Tensor x) -> ()")
    library.impl("clear", lambda x: torch.Tensor.zero_(x) is None or None, "CPU")

    with tidelock.check() as report:
        x = torch.ones(4, device="cuda")
        with forked():
            torch.ops.hidden.clear(x)
        x.sum()
    assert [access["call"] for access in report.errors[0]["accesses"]] == ["sum", "zero_"]
