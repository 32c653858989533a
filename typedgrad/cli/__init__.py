"""The `typedgrad` command."""

import argparse
import importlib.util
import io
import sys
from collections.abc import Sequence

from typedgrad.cli.check import check_script
from typedgrad.cli.devices import describe_devices


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="typedgrad")
    commands = parser.add_subparsers(dest="command", required=True)
    about = "run an unchanged training script as a dry run; exit 1 if something does not fit"
    check = commands.add_parser("check", help=about, description=about)
    check.add_argument(
        "--steps",
        type=_positive,
        default=3,
        help="optimizer steps after which a loop jumps to its last turn (default: %(default)s)",
    )
    check.add_argument(
        "--seconds",
        type=_positive,
        default=30,
        help="stop so long after the first layer has run (default: %(default)s)",
    )
    check.add_argument(
        "--strict", action="store_true", help="exit with 2 if it stops early or a program fails"
    )
    check.add_argument("--traceback", action="store_true", help="show typedgrad's own frames too")
    check.add_argument(
        "script", nargs=argparse.PARSER, metavar="script.py", help="and its arguments"
    )
    about = "print the source with each line's shapes, without running it; exit 1 on a fault"
    shapes = commands.add_parser("shapes", help=about, description=about)
    shapes.add_argument("files", nargs="+", metavar="FILE", help="or a folder")
    shapes.add_argument("--json", action="store_true", help="print one JSON object, for tools")
    about = "serve shapes and faults to an editor, over standard input and output"
    lsp = commands.add_parser("lsp", help=about, description=about)
    lsp.add_argument("--stdio", action="store_true", help="changes nothing; some editors pass it")
    commands.add_parser("devices", help="list the devices, and what to install for more")
    options = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # On Windows, a pipe holds few characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    if options.command == "devices":
        print(describe_devices())
        return 0
    if options.command == "shapes":
        from typedgrad.cli.shapes import show_shapes  # The other commands start without `infer/`.

        return show_shapes(options.files, options.json)
    if options.command == "lsp":
        if importlib.util.find_spec("pygls") is None:
            parser.error('the server needs pygls; run pip install "typedgrad[lsp]"')
        from typedgrad.lsp.server import serve

        return serve()
    return check_script(
        options.script, options.steps, options.seconds, options.traceback, options.strict
    )


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
