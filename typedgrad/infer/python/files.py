"""Paths and files. Only the project's JSON and TOML files are read, if nothing writes them."""

import json
import os.path
import tomllib
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

from typedgrad.infer.engine import calls
from typedgrad.infer.engine.constants import from_host, host_call
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.forgetting import FROZEN
from typedgrad.infer.engine.handlers import AROUND
from typedgrad.infer.engine.models import (
    CONSTRUCT,
    HARMLESS,
    MODELS,
    PATH,
    attribute,
    built_in,
    method,
    model,
)
from typedgrad.infer.engine.values import (
    Class,
    Instance,
    Marker,
    Unknown,
    Value,
    harmless,
    kind_of,
    serial,
)
from typedgrad.infer.python.builtins import gives, pure
from typedgrad.infer.python.functions import Body

_FILE = built_in("file", is_partial=True)
_FOLDER = built_in("tempfile.TemporaryDirectory", is_partial=True)
_PATH = Marker("PATH")
_CONFIGS = (".json", ".toml")

HARMLESS.update(("os.path", "os.environ", "os.getenv", "os.makedirs", "os.mkdir", "os.listdir"))
HARMLESS.update(("json", "csv", "glob", "io", "tempfile", "pickle.dump", "pickle.dumps"))
MODELS["pathlib.PurePath"] = PATH
gives(bool, "os.path.exists", "os.path.isfile", "os.path.isdir")
for _name in ("join", "dirname", "basename", "splitext", "normpath"):
    pure(f"os.path.{_name}", getattr(os.path, _name), None if _name == "splitext" else str)


@method(PATH, CONSTRUCT)
def _path(run: Execution, cls: Class, *parts: Value) -> Value:
    path = host_call(run, PurePath, parts)
    return harmless() if type(path) is Unknown else path


@model("os.path.abspath", "os.path.realpath", "os.fspath")
@method(PATH, "resolve", "absolute", "expanduser")
def _if_absolute(run: Execution, path: Value) -> Value:
    if isinstance(path, str | PurePath) and os.path.isabs(path):
        return os.path.normpath(path) if isinstance(path, str) else PurePath(os.path.normpath(path))
    return harmless(kind_of(path))


@model("tempfile.mkdtemp")
def _new_folder(run: Execution, *args: Value, **options: Value) -> str:
    """A name of its own is all that the folder needs here."""
    return f"/temporary folder {serial()}"


@method(_FOLDER, "__init__")
def _temporary(run: Execution, folder: Instance, *args: Value, **options: Value) -> None:
    folder.fields.update({"name": _new_folder(run), FROZEN: True})


@method(_FOLDER, AROUND)
def _in_folder(run: Execution, folder: Instance, body: Body) -> None:
    body(folder.fields["name"])


def note_write(run: Execution, path: Value) -> None:
    run.unseen_calls += 1  # It may replace a checkpoint.
    if isinstance(path, str | PurePath):
        run.findings.files_written.add(PurePath(path).name)
    else:
        run.wrote_somewhere = True


model("os.chdir")(lambda run, folder: note_write(run, Unknown()))  # Names now mean other files.


@model("builtins.open")
@method(PATH, "open")
def _open(run: Execution, file: Value, mode: Value = "r", *args: Value, **options: Value) -> Value:
    run.guesses += 1
    if not isinstance(mode, str) or set(mode) & set("wax+"):
        note_write(run, file)
        return harmless()
    if not isinstance(file, str | PurePath) or not str(file).endswith(_CONFIGS):
        return harmless()
    made = run.new(_FILE)
    made.fields[_PATH] = file
    return made


@method(_FILE, AROUND)
def _while_open(run: Execution, file: Instance, body: Body) -> None:
    body(file)


@method(_FILE, "read")
def _read(run: Execution, file: Instance) -> Value:
    return _read_text(run, file.fields[_PATH])


@method(PATH, "read_text", "read_bytes")
def _read_text(run: Execution, path: Value, *args: Value, **options: Value) -> Value:
    run.guesses += 1
    name, findings = PurePath(path).name, run.findings
    if name.endswith(_CONFIGS) and name not in findings.files_written and not run.wrote_somewhere:
        findings.files_read.add(name)
        if (data := run.project.config(str(path))) is not None:
            return data.decode("utf-8-sig", "replace")
    return run.unknown(f"{name} is only known at run time", str)


@method(PATH, "write_text", "write_bytes", "unlink", "touch")
def _write(run: Execution, path: Value, *args: Value, **options: Value) -> Value:
    note_write(run, path)
    return Unknown()


@method(PATH, "rename", "replace")
def _move(run: Execution, path: Value, target: Value) -> Value:
    note_write(run, target)
    return _write(run, path)


def _parser(parse: Callable[[str], Any]) -> Callable[..., Value]:
    def parsed(run: Execution, source: Value, object_hook: Value = None) -> Value:
        text = _read(run, source) if type(source) is Instance and source.cls is _FILE else source
        try:
            if type(text) is str:
                hook = None if object_hook is None else lambda x: calls.call(run, object_hook, [x])
                return from_host(run, parse(text), hook)
        except (ValueError, RecursionError):
            pass
        unknown = run.unknown("this is read at run time")
        unknown.why = getattr(text, "why", None) or unknown.why
        return unknown

    return parsed


model("json.load", "json.loads")(_parser(json.loads))
model("tomllib.load", "tomllib.loads", "tomli.load", "tomli.loads")(_parser(tomllib.loads))


@attribute(PATH, "parents")
def _parents(run: Execution, path: PurePath) -> Value:
    return tuple(path.parents)
