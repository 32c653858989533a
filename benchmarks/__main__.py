"""Prints the table of ratios, in Markdown."""

import argparse
import contextlib
import sys
from collections.abc import Iterator, Sequence

import typedgrad as tg
from benchmarks import registry
from benchmarks.registry import Workload
from benchmarks.resources import REPORTS
from benchmarks.rounds import Arena, Method, Result

_COLUMNS = {"Workload": 24, "Contender": 22, "ms": 8, "Floor": 6, "Speed": 18, "Peak MB": 7}


def main() -> int:
    notes = registry.load()
    families = {name.partition("/")[0]: one for name, one in registry.workloads.items()}
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of: all, {', '.join([*families, *REPORTS])}")
    parser.add_argument("--quick", action="store_true", help="short rounds, and no torch.compile")
    parser.add_argument("--only", metavar="TEXT", nargs="+", help="contenders whose names hold it")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, help="7, or 3 in a quick run")
    arguments = parser.parse_args()
    names = arguments.names or [name for name, one in families.items() if one.by_default]
    if "all" in names:
        names = [*families, *REPORTS]
    if unknown := set(names) - {*families, *registry.workloads, *REPORTS}:
        parser.error(f"there is no workload {', '.join(sorted(unknown))}")
    rounds = arguments.rounds or (3 if arguments.quick else 7)
    method = Method(arguments.threads, rounds, 0.2 if arguments.quick else 0.6)

    chosen = [
        one for name, one in registry.workloads.items() if {name, name.partition("/")[0]} & {*names}
    ]
    print(f"{tg.CPU().name}, {method.threads} threads, medians of {rounds} rounds.\n")
    if chosen:
        print(_line([*_COLUMNS, "Fastest setting"]), _line(["---"] * 7), sep="\n")
    with contextlib.closing(Arena(method)) as arena:
        for workload in chosen:
            entries = [
                entry
                for entry in registry.entries
                if entry.workload == workload.name
                and not (entry.slow and arguments.quick)
                and any(text.lower() in entry.contender.lower() for text in arguments.only or [""])
            ]
            for line in _rows(workload, arena.race(workload, entries), arena.floor):
                print(line, flush=True)
    print()
    for name in filter(REPORTS.__contains__, names):
        for line in REPORTS[name](method):
            print(line, flush=True)
    print(*notes, *arena.unfinished, *(f"FAILED {one}" for one in arena.failures), sep="\n")
    return 1 if arena.failures else 0


def _rows(workload: Workload, results: Sequence[Result], floor: float) -> Iterator[str]:
    peer = next((one for one in results if one.entry.contender == workload.peer), None)
    for one in results:
        speed = f"{peer.seconds / one.seconds:.2f} x {workload.peer}" if peer else ""
        yield _line(
            [
                workload.name,
                one.entry.contender,
                f"{one.seconds * 1e3:.{3 if one.seconds < 0.1 else 4}g}",
                f"{floor * 1e3:.3g}" if workload.flops else "",
                "" if one is peer else speed,
                "" if "/" in workload.name else f"{one.peak_mb:.0f}",
                ", ".join(name for name, value in one.entry.options.items() if value is True),
            ]
        )


def _line(cells: Sequence[str]) -> str:
    padded = (cell.ljust(width) for cell, width in zip(cells, [*_COLUMNS.values(), 0], strict=True))
    return f"| {' | '.join(padded)} |"


if __name__ == "__main__":
    sys.exit(main())
