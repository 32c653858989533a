"""What the examples share: their usual options, their reports of bad input, and the clock."""

import argparse
import logging
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import typedgrad as tg


class BadInput(Exception):
    """A fault that the user can mend. `run` shows it without a traceback."""


def options(description: str | None, data: str | None = None) -> argparse.ArgumentParser:
    """A parser with the options of every example. `data` describes what --data names."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if data is not None:
        parser.add_argument("--data", type=Path, required=True, help=data)
    parser.add_argument("--device", default="cpu", help="cpu, opencl:0 or cuda:0")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="a short run, to see that it works")
    return parser


def start(args: argparse.Namespace) -> tg.Device:
    """Seed the random stream, and give the device that was asked for."""
    tg.seed(args.seed)
    try:
        # A device is opened at its first use, so an absent one would fail deep in the model.
        return tg.zeros((), device=tg.device(args.device)).device
    except (ValueError, ImportError, tg.DeviceError) as error:
        raise BadInput(error) from None


def positive(text: str) -> int:
    """The type of an option that counts something."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def find_file(path: Path, *names: str, source: str) -> Path:
    """`path` if it is a file, or else the first of `names` that the folder holds."""
    for candidate in (path, *(path / name for name in names)):
        if candidate.is_file():
            return candidate
    raise missing(path, " or ".join(names), source)


def missing(folder: Path, expected: str, source: str) -> BadInput:
    state = "should hold" if folder.is_dir() else "is not a folder. It should hold"
    return BadInput(f"{folder} {state} {expected}, from {source}")


def download(repository: str, name: str) -> Path:
    """A file from the Hugging Face hub, or from its cache."""
    import huggingface_hub

    huggingface_hub.logging.set_verbosity(logging.ERROR)  # It would report each retry.
    try:
        return Path(huggingface_hub.hf_hub_download(repository, name))
    except Exception as error:  # The hub's client lets those of its HTTP library through.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise BadInput(f"cannot download {name} of {repository}: {reason}") from None


def load_weights(model: tg.nn.Module, state: Mapping[str, tg.Variable], path: Path) -> None:
    try:
        model.load_state_dict(state)
    except tg.MismatchError as error:
        raise BadInput(f"{path} does not fit: {error}") from None


def run(main: Callable[[], None]) -> None:
    began = time.perf_counter()
    try:
        main()
    except (BadInput, OSError, ModuleNotFoundError, tg.io.FileFormatError) as error:
        sys.exit(f"{Path(sys.argv[0]).name}: {error}")
    wall, processor = time.perf_counter() - began, time.process_time()
    print(f"took {wall:.1f} s, and {processor:.1f} s of processor time", file=sys.stderr)
