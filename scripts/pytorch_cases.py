"""Small programs that drive other projects' stream code, for `pytorch_libraries.py`.

    python scripts/pytorch_cases.py CASE [--remove]

It prints the case's errors. With `--remove` it then takes out each line's waits in turn, and says which are missed.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

import tidelock


def prefetch() -> None:
    from timm.data.loader import PrefetchLoader

    batches = [(torch.zeros(2, 3, 8, 8, dtype=torch.uint8).pin_memory(), torch.ones(2).pin_memory())] * 5
    for images, labels in PrefetchLoader(batches):
        images.mean() + labels.sum()


def offload(to_disk: bool) -> None:
    from diffusers import SD3Transformer2DModel

    model = SD3Transformer2DModel(4, 2, 4, 3, 4, 2, 8, 8, 8, 4, 4).eval()
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        model.enable_group_offload(
            torch.device("cuda"),
            offload_type="leaf_level",
            use_stream=True,
            record_stream=not to_disk,
            offload_to_disk_path=folder if to_disk else None,
        )
        for _ in range(3):
            model(*(torch.ones(shape, device="cuda") for shape in ((1, 4, 4, 4), (1, 2, 8), (1, 8), (1,))))


def cache(beams: int) -> None:
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "vocab_size": 64}
    model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=4, **sizes)).cuda().eval()
    prompt = torch.ones(1, 4, dtype=torch.long, device="cuda")
    model.generate(
        prompt, min_new_tokens=4, max_new_tokens=4, num_beams=beams, cache_implementation="offloaded"
    )


def fsdp() -> None:
    from torch.distributed.fsdp import fully_shard

    torch.cuda.set_device(int(os.environ["RANK"]))
    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group("nccl")
    model = torch.nn.Sequential(*(torch.nn.TransformerEncoderLayer(8, 2, 8) for _ in range(4))).cuda()
    for part in (*model, model):
        fully_shard(part)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        model(torch.ones(2, 8, device="cuda")).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()


CASES: dict[str, Callable[[], None]] = {
    "prefetch": prefetch,
    "offload": partial(offload, False),
    "disk": partial(offload, True),
    "greedy": partial(cache, 1),
    "beams": partial(cache, 2),
    "fsdp": fsdp,
}


def check(case: Callable[[], None], removed: str | None = None) -> tuple[tidelock.Report, list[str]]:
    """Runs a case without the waits of one line, and lists the lines that have any."""
    lines: dict[str, None] = {}

    def removable(original: Callable[..., Any], what: str) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            frame = sys._getframe(1)
            while frame.f_back and frame.f_globals["__name__"].startswith("tidelock"):
                frame = frame.f_back
            line = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno} {what}"
            lines[line] = None
            return None if line == removed else original(*args, **kwargs)

        return call

    with tidelock.check() as report:
        names = {"wait": torch.cuda.Event, "synchronize": torch.cuda.Stream, "record_stream": torch.Tensor}
        patches = [
            patch.object(owner, name, removable(getattr(owner, name), name)) for name, owner in names.items()
        ]
        with patches[0], patches[1], patches[2]:
            case()
    return report, list(lines)


def main() -> None:
    case, is_first = CASES[sys.argv[1]], os.environ.get("RANK", "0") == "0"
    say: Callable[[str], object] = print if is_first else len
    with tidelock.check() as report:
        case()
    say("clean" if report.is_clean else f"flagged {report.unchecked or ''}")
    for error in report.errors:
        places = " and ".join(os.path.basename(place["location"]) for place in error["places"][:2])
        say(f"    {error['kind']}: {places}: {error['message']}")
    if "--remove" in sys.argv and report.is_clean:
        for line in check(case)[1]:
            say(f"    without {line}: {'caught' if check(case, line)[0].errors else 'missed'}")


if __name__ == "__main__":
    main()
