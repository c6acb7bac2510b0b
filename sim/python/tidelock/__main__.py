"""`python -m tidelock run`"""

import argparse
import importlib.util
import json
import os
import runpy
import sys
import tempfile
import threading
import traceback
from pathlib import Path

from ._checker import draw


def _parse() -> tuple[argparse.ArgumentParser, argparse.Namespace]:
    parser = argparse.ArgumentParser(
        prog="python -m tidelock", description="Finds stream races in PyTorch code."
    )
    run = parser.add_subparsers(dest="command", required=True).add_parser(
        "run",
        help="Run a script, and check it",
        epilog="Exit status: 0 clean, 1 errors or a failure, 2 not checked.",
    )
    run.add_argument("--json", action="store_true", help="print the report as one last line of JSON")
    run.add_argument("--html", type=Path, metavar="FILE", help="draw the run as a web page")
    run.add_argument("--save", type=Path, metavar="FILE", help="save the run as a .tide program")
    run.add_argument(
        "--devices", type=int, default=2, metavar="N", help="how many devices to pretend (default: 2)"
    )
    run.add_argument("script", type=Path)
    run.add_argument("args", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if not options.script.is_file():
        run.error(f"cannot read {options.script}: there is no such file")
    if not 1 <= options.devices <= 64:
        run.error("--devices must be from 1 to 64")
    if importlib.util.find_spec("torch") is None:
        run.error("PyTorch is not installed; a CPU build will do")
    return run, options


def _output(parser: argparse.ArgumentParser, path: Path | None, script: Path) -> Path | None:
    """Each rank under torchrun but the first has a file of its own. It is tried before a long run, not after."""
    if path is None:
        return None
    if (rank := os.environ.get("RANK", "0")) != "0":
        path = path.with_suffix(f".{rank}{path.suffix}")
    if path.resolve() == script.resolve():
        parser.error(f"the report would overwrite {script}")
    try:
        path.open("a").close()
    except OSError as error:
        parser.error(f"cannot write {path}: {error.strerror}")
    return path.resolve()


def _run(script: Path, args: list[str]) -> tuple[int, BaseException | None]:
    sys.argv, sys.path[0] = [str(script), *args], str(script.resolve().parent)
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as error:
        if error.code is None or isinstance(error.code, int):
            return error.code or 0, None
        print(error.code, file=sys.stderr)
        return 1, None
    except (Exception, KeyboardInterrupt) as error:  # noqa: BLE001 - the script may raise anything
        traceback.print_exc()
        return 1, error
    finally:
        # As at the interpreter's own exit, thread pools are told to stop and other threads are waited for.
        threading._shutdown()  # type: ignore[attr-defined]
    return 0, None


def main() -> int:
    parser, options = _parse()
    save, page = (_output(parser, path, options.script) for path in (options.save, options.html))
    from .session import Session

    name = f"{options.script}" + (f" (rank {os.environ['RANK']})" if "RANK" in os.environ else "")
    devices = max(options.devices, int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
    with tempfile.TemporaryDirectory(prefix="tidelock-") as folder:
        save = save or (page and Path(folder, "run.tide"))
        session = Session.get(save)
        with session.on(devices), session.section(name) as report:
            code, error = _run(options.script, options.args)
            if error:
                session.blame(error)
        if save and page:
            draw(name, save, page)
    failure = f"the program exited with status {code}" if code else None
    if options.json:
        # One write, since ranks share the stream. The script's own output may have stopped in the middle of a line.
        sys.stdout.write(f"\n{json.dumps(report._json(str(options.script), failure, code))}\n")
    else:
        text = report._coloured if sys.stdout.isatty() and "NO_COLOR" not in os.environ else report._text
        sys.stdout.write(
            text + report._remarks() + (f"error: {failure}, so the run is incomplete\n" if code else "")
        )
    if report.errors or (failure and not report._on("unsupported")):
        return 1
    return 2 if report.unchecked else 0


if __name__ == "__main__":
    sys.exit(main())
