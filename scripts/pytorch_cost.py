"""What checking costs: time as a ratio to the plain CPU run, and the growth of memory over a long run.

    python scripts/pytorch_cost.py

It needs `tidelock`, PyTorch and transformers. The model has distilgpt2's shape, and random weights.
"""

import resource
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from transformers import GPT2Config, GPT2LMHeadModel

import tidelock


def generate(model: Any, tokens: torch.Tensor) -> None:
    model.eval().generate(tokens[:1, :8], min_new_tokens=24, max_new_tokens=24, pad_token_id=0)


def train(model: Any, tokens: torch.Tensor) -> None:
    optimizer = torch.optim.SGD(model.train().parameters(), lr=1e-4)
    for _ in range(2):
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def seconds(job: Callable[[Any, torch.Tensor], None], model: Any, device: str) -> float:
    tokens = torch.randint(1, 1000, (2, 64), device=device)
    start = time.perf_counter()
    job(model, tokens)
    return time.perf_counter() - start


def peaks() -> list[int]:
    """The most memory so far, in MiB, after each 20,000 turns of a loop with a side stream and pinned memory."""
    found = []
    with tidelock.check():
        side, total = torch.cuda.Stream(), torch.zeros(4, device="cuda")
        for _ in range(4):
            for _ in range(20_000):
                with torch.cuda.stream(side):
                    batch = torch.ones(4).pin_memory().cuda(non_blocking=True)
                torch.cuda.current_stream().wait_stream(side)
                batch.record_stream(torch.cuda.current_stream())
                total = total + batch
            found.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
    return found


def main() -> None:
    print(f"peak MiB: {peaks()}")
    plain = GPT2LMHeadModel(GPT2Config(n_layer=6))
    with tidelock.check():
        checked = GPT2LMHeadModel(GPT2Config(n_layer=6)).cuda()
    for job in (generate, train):
        ratios = []
        for _ in range(6):
            with tidelock.check():
                slow = seconds(job, checked, "cuda")
            ratios.append(slow / seconds(job, plain, "cpu"))
        # The first round warms up.
        del ratios[0]
        print(f"{job.__name__}: {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
