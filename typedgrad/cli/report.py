"""What `typedgrad check` and the script's process tell each other."""

import enum
import json
import os
from typing import NamedTuple


class Settings(NamedTuple):
    command: list[str]
    scratch: str
    steps: int
    seconds: int
    patience: int  # How many times `seconds` the script may take to reach its first layer.
    every_frame: bool


class Ending(enum.StrEnum):
    FINISHED = "finished"
    PROGRAM_FAILED = "program failed"  # The script went on to its end without that program's work.
    STOPPED = "stopped"  # The check cannot go on, though a real run might.
    FAILED = "failed"


class Report(NamedTuple):
    ending: Ending
    lines: list[str]
    steps: int
    has_run_ops: bool

    def write(self, scratch: str) -> None:
        """Any of the script's processes may end the check. The first report counts."""
        with open(os.path.join(scratch, "report"), "ab", buffering=0) as file:
            file.write(json.dumps(self).encode() + b"\n")

    @staticmethod
    def read(scratch: str) -> "Report | None":
        try:
            with open(os.path.join(scratch, "report"), "rb") as file:
                return Report(*json.loads(file.readline()))
        except (FileNotFoundError, ValueError):
            return None
