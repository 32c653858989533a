"""Tells the errors that a real run would also have from those that the check may have caused."""

import ast
import fnmatch
import itertools
import linecache
import os
import re
import subprocess
import traceback
from collections.abc import Collection, Iterator

from typedgrad.cli import places
from typedgrad.cli.places import Place
from typedgrad.cli.sandbox import redirects
from typedgrad.cli.sandbox.overlay import Overlay, direct
from typedgrad.cli.sources import LAYOUT, Sources, assigned, callee, mentions
from typedgrad.nn.calls import module_path
from typedgrad.rules.errors import MismatchError

# As from `losses[epoch]`, or from plotting four losses against a hundred epochs.
_OF_MISSING_TURNS = (LookupError, ValueError, ArithmeticError, StopIteration)
# What libraries say of values that are all the same, and not of shapes or arguments.
_OF_VALUES = re.compile(
    r"probabilit|pvals|domain error|expected a (positive|nonnegative)|empty|zero-size|NaN|infinity"
    r"|[Ss]ingular|converge|positive definite|one class|[Nn]umber of (classes|labels)|identical"
    r"|constant|non-zero|than zero|is not in list"
)
_REFUSED = re.compile(r"Permission denied|readonly database|\(os error 13\)")
_VAGUE = re.compile(r"System error|cannot be opened|[Uu]nable to (open|create)")
_NOT_FOUND = re.compile(r"No such file|not exist|not found|System error|[Uu]nable to open")
_MODE = re.compile(r"[rwaxbt+]{1,3}")
_SAVES = re.compile(r"save|dump|write|open|copy|replace|rename|^to_|tofile")


def cause_of(error: BaseException) -> BaseException:
    """The mismatch that the script's own handler has turned into `error`, or else `error`."""
    return next((x for x in _chain(error) if isinstance(x, MismatchError)), error)


def describe(error: BaseException, is_blind: bool, every_frame: bool) -> list[str]:
    """The user's frames and the message. `is_blind` if the script has read placeholders."""
    if every_frame:
        lines = ["".join(traceback.format_exception(error)).rstrip()]
    else:
        own = [x for x in traceback.extract_tb(error.__traceback__) if places.is_users(x.filename)]
        frames = "".join(traceback.format_list(own)).rstrip()
        lines = [f"Traceback (most recent call last):\n{frames}"] if frames else []
    notes = [*getattr(error, "__notes__", ())]
    start = f"{places.innermost(places.of_error(error))}: {type(error).__name__}"
    if isinstance(error, MismatchError):
        error.path = error.path or module_path(error)
        return [*lines, f"{start}: {error}  [{error.code}]", *map(places.shown, notes)]
    if path := module_path(error):
        notes.append(f"note: it was raised in module {path}")
    if is_blind:
        notes.append("note: computed values are placeholders in a dry run, which may be the cause")
    return [*lines, f"{start}: {error.msg if isinstance(error, SyntaxError) else error}", *notes]


def sandbox_excuse(error: BaseException, overlay: Overlay, has_failed_program: bool) -> str:
    """Why the sandbox may be the cause, as in "at a write ...". Empty if it cannot be."""
    for one in _chain(error):
        if isinstance(one, subprocess.CalledProcessError) or (
            has_failed_program and isinstance(one, OSError | AssertionError | SystemExit)
        ):
            return "after a program failed, perhaps because it may change no file"
        frames = [frame for frame, _ in traceback.walk_tb(one.__traceback__)]
        if any(frame.f_globals is vars(redirects) for frame in frames):
            continue  # The overlay gave the answer that the disk would have given.
        line = "".join(linecache.getline(*place) for place in places.of_error(one)[-1:])
        is_vaguely_refused = _VAGUE.search(str(one)) and re.search(r"save|write|dump", line)
        if is_vaguely_refused or _REFUSED.search(str(one)):
            return f"at a write that cannot be diverted ({one})"
        if _NOT_FOUND.search(str(one)) and _names_diverted_file(str(one), overlay):
            return f"where a library could not see a diverted file ({one})"
    return ""


def has_ended_a_loop(error: BaseException, handler: Place, sources: Sources) -> bool:
    """Whether a handler of all errors took it from a loop, as in `try: train()`."""
    statement = next((part.node for part in sources.on_line(handler)), None)
    kinds = [x.type and ast.unparse(x.type) for x in getattr(statement, "handlers", ())]
    if statement is None or not {None, "Exception", "BaseException"} & {*kinds}:
        return False
    stack = filter(None, map(sources.running_in, traceback.extract_tb(error.__traceback__)))
    inside = (
        itertools.takewhile(lambda x: x is not statement, part.around[::-1]) for part in stack
    )
    return any(isinstance(x, ast.For | ast.While) for around in inside for x in around)


def dry_run_excuse(
    error: BaseException, sources: Sources, skips: Collection[Place], is_blind: bool
) -> str:
    """Why placeholders or skipped turns may be the cause. Empty unless they reach its line."""
    stack = [*filter(None, map(sources.running_in, traceback.extract_tb(error.__traceback__)))]
    if not stack:
        return ""
    values = sources.derived(sources.from_typedgrad(), LAYOUT) if is_blind else set()
    statement, skipped = stack[-1].around[-1], _Skipped(sources, skips, values)
    node, used = stack[-1].node, {name for part in stack for name in mentions(part.node)}
    if isinstance(error, ZeroDivisionError) and isinstance(node, ast.BinOp | ast.AugAssign):
        node = node.right if isinstance(node, ast.BinOp) else node.value
        used = mentions(node)
    if isinstance(statement, ast.Assert | ast.Raise) or isinstance(error, SystemExit):
        conditions = [x.test for x in stack[-1].around if isinstance(x, ast.Assert | ast.If)][-1:]
        for test in conditions:
            if mentions(test, LAYOUT) & values or mentions(test, LAYOUT - {"len"}) & skipped.short:
                return "at a test of values, which a dry run does not compute"
    elif skipped.explains(error, used):
        cause = "the turns of a loop that were skipped" if skips else "a branch on computed values"
        return f"at {error!r}, which may come from {cause}"
    elif _is_about_values(error) and mentions(node, LAYOUT) & values:
        return f"at {error!r}, which may come from the placeholders of a dry run"
    return ""


def _is_about_values(error: BaseException) -> bool:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    if frame.f_code.co_filename.startswith(places.PACKAGE):
        return False
    is_refused = isinstance(error, ValueError) and bool(_OF_VALUES.search(str(error)))
    return is_refused or isinstance(error, ArithmeticError)


class _Skipped:
    """What the skipped turns would have done, and branches that only they or real values take."""

    def __init__(self, sources: Sources, skips: Collection[Place], values: set[str]) -> None:
        filled: set[str] = set()
        branches = (x.node for x in sources.parts if x.has_run and isinstance(x.node, ast.If))
        on_values = {x for x in branches if mentions(x.test, LAYOUT) & values}
        nodes = {x.node for x in sources.parts if not x.has_run and on_values & {*x.around}}
        for statement in {x.around[-1] for place in skips for x in sources.on_line(place)}:
            nodes.update(_with_callees(statement, sources))
            # Such as `losses = [...]`, or `history = trainer.run(9)` and the trainer itself.
            filled |= assigned(statement)
            call = getattr(statement, "value", None)
            if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute):
                filled |= mentions(call.func.value)
        filled.update(name for node in nodes if _accumulates(node) for name in assigned(node))
        self.missed = [x.node for x in sources.parts if not x.has_run and x.node in nodes]
        self.unset = {name for node in self.missed for name in assigned(node)}
        self.short = sources.derived(filled | self.unset, LAYOUT - {"len"})
        self.stale = sources.derived(self.unset)
        self.saves = [x for x in nodes if isinstance(x, ast.Call) and _SAVES.search(callee(x))]

    def explains(self, error: BaseException, used: set[str]) -> bool:
        if isinstance(error, FileNotFoundError):
            name = os.path.basename(str(error.filename or error))
            return any(_may_name(x, name, used, x not in self.missed) for x in self.saves)
        if isinstance(error, NameError | AttributeError | TypeError):
            named = {x for name in re.findall(r"'(\w+)'", str(error)) for x in (name, f".{name}")}
            return bool(named & self.unset or ("NoneType" in str(error) and used & self.stale))
        key = error.args[0] if isinstance(error, KeyError) and error.args else None
        if isinstance(key, str) and not re.search(r"\d", key):  # It is misspelt, or not yet set.
            return any(isinstance(x, ast.Constant) and x.value == key for x in self.missed)
        return isinstance(error, _OF_MISSING_TURNS) and bool(used & self.short)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__context__


def _names_diverted_file(message: str, overlay: Overlay) -> bool:
    """Some libraries name no file, and then any diverted one may be meant."""
    paths = [
        word for word in re.findall(r"[^\s'\":,()]+", message) if re.search(r"[/\\]|\.\w", word)
    ]
    if not paths:
        return bool(overlay.written) and "os error" in message
    seen = [path for path in paths if os.path.exists(os.path.dirname(path) or os.curdir)]
    there = [*filter(os.path.exists, paths)]
    with direct:
        return not all(map(os.path.exists, [*there, *(os.path.dirname(x) or "." for x in seen)]))


def _with_callees(statement: ast.stmt, sources: Sources) -> set[ast.AST]:
    """The nodes of a statement, and for a loop those of the functions that it calls."""
    nodes = set(ast.walk(statement))
    loops = [x for x in nodes if isinstance(x, ast.For | ast.While | ast.comprehension)]
    waiting = [*nodes] if loops else []
    while waiting:
        node = waiting.pop()
        for function in (
            sources.functions.get(callee(node), ()) if isinstance(node, ast.Call) else ()
        ):
            if function not in nodes:
                waiting += (inside := [*ast.walk(function)])
                nodes.update(inside)
    return nodes


def _accumulates(node: ast.AST) -> bool:
    if isinstance(node, ast.Assign):
        is_item = any(isinstance(target, ast.Subscript) for target in node.targets)
        return is_item or bool(assigned(node) & mentions(node.value))
    return isinstance(node, ast.AugAssign | ast.Call)


def _file_names(call: ast.Call) -> Iterator[str]:
    """The last part of each text in a call, with "*" for what is filled in."""
    waiting: list[ast.AST] = [call]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.JoinedStr):
            text = "".join(
                str(x.value) if isinstance(x, ast.Constant) else "*" for x in node.values
            )
            yield os.path.basename(text)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            if not _MODE.fullmatch(node.value):
                yield os.path.basename(re.sub(r"%\d*[sdi]|\{.*?\}", "*", node.value))
        else:
            waiting += ast.iter_child_nodes(node)


def _may_name(call: ast.Call, name: str, used: set[str], has_run: bool) -> bool:
    """Whether a call that writes a file would have written `name` in another turn."""
    patterns = [*_file_names(call)]
    if any(fnmatch.fnmatch(name, x) for x in patterns if "*" in x or not has_run):
        return True
    # Or else the path is in a variable.
    names = {x for argument in call.args for x in mentions(argument)}
    return (not has_run and bool(names & used)) or (not patterns and bool(re.search(r"\d", name)))
