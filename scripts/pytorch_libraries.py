"""Checks releases of other projects that have a stream race, and the releases that mend it.

    python scripts/pytorch_libraries.py FOLDER

It needs `tidelock`, PyTorch and torchvision but no transformers, and installs each release into FOLDER. It also takes
each wait out of the clean ones in turn. It fails if a verdict is not the one in the table.
"""

import os
import subprocess
import sys
from pathlib import Path

#: Each case, the release that it runs, and whether that has a race.
TABLE = [
    ("prefetch", "timm==1.0.22", True),
    ("prefetch", "timm==1.0.32", False),
    ("offload", "diffusers==0.35.2", True),
    ("offload", "diffusers==0.36.0", False),
    ("disk", "diffusers==0.36.0", True),
    ("disk", "diffusers==0.43.0", False),
    ("greedy", "transformers==4.57.1", True),
    ("greedy", "transformers==5.27.1", False),
    ("beams", "transformers==5.27.1", True),
    ("fsdp", "", False),
]
RANKS = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]


def install(release: str, folder: Path) -> None:
    """pip would bring PyTorch's CUDA build with timm or accelerate, so their other needs go by name."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", str(folder)]
    if release.startswith("timm"):
        subprocess.run([*pip, "--no-deps", release, "pyyaml"], check=True)
    else:
        subprocess.run([*pip, release], check=True)
    if release.startswith("diffusers"):
        subprocess.run([*pip, "--no-deps", "accelerate", "psutil"], check=True)


def main() -> int:
    wrong = 0
    for case, release, has_race in TABLE:
        folder = Path(sys.argv[1], "site-packages", release)
        if release and not folder.exists():
            install(release, folder)
        command = [
            sys.executable,
            *(() if release else RANKS),
            str(Path(__file__).with_name("pytorch_cases.py")),
        ]
        environment = os.environ | {"PYTHONPATH": str(folder), "HF_HUB_OFFLINE": "1"}
        done = subprocess.run(
            [*command, case, "--remove"], env=environment, capture_output=True, text=True, check=False
        )
        print(
            f"{case}, {release or 'PyTorch'}: {done.stdout}{done.stderr if done.returncode else ''}",
            flush=True,
        )
        wrong += done.returncode != 0 or done.stdout.startswith("flagged") != has_race
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
