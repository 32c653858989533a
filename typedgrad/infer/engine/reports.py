"""Words a mismatch as a fault: where its sizes came from, and which calls led to it."""

import ast
import dataclasses
import re
from collections.abc import Iterator, Sequence

from typedgrad.infer.engine.execution import Execution, Frame
from typedgrad.infer.engine.sequences import parts_of
from typedgrad.infer.engine.values import (
    Class,
    Function,
    Instance,
    Marker,
    Object,
    Place,
    Series,
    Tensor,
    Traced,
    Unknown,
    Value,
    without_serials,
)
from typedgrad.infer.findings import Fault, span_of
from typedgrad.rules.errors import MismatchError

FAULT = Marker("FAULT")  # The key under which an exception holds the fault that caused it.
AT_FAULT = "there is a fault here"
_SHAPE = re.compile(r"(?<![\w=])\([^()]*\)")
_NUMBER = re.compile(r"(?<![\w.\-])(?<!axis )(?<!rank )(?<!axis=)\d+(?!\w|\.\d)")
_LONGEST_TEXT = 60


@dataclasses.dataclass
class Suspicion:
    """A fault that is reported unless it is caught. Those that share a `cause` are one fault."""

    fault: Fault
    causes: set[object]
    is_doubtful: bool = False


def fault_of(error: Value) -> Suspicion | None:
    found = error.fields.get(FAULT) if type(error) is Instance else None
    return found if isinstance(found, Suspicion) else None


def set_doubtful(error: Instance, is_doubtful: bool) -> None:
    error.fields[FAULT].is_doubtful = is_doubtful


def may_be_caught(run: Execution, error: Instance) -> bool:
    return any(catches(kinds, error) is not False for kinds in run.catchers)


def catches(kinds: Value, error: Value) -> bool | None:
    """Whether `except kinds` catches `error`, or None if that is not known."""
    if isinstance(kinds, tuple):
        each = [catches(kind, error) for kind in kinds]
        return True if True in each else None if None in each else False
    if type(kinds) is Class and type(error) is Instance:
        return kinds in error.cls.mro
    return None


def report(run: Execution, error: Instance) -> None:
    suspicion, findings = error.fields[FAULT], run.findings
    if findings.blamed.isdisjoint(suspicion.causes):
        findings.faults.append(suspicion.fault)
    findings.blamed |= suspicion.causes


def report_silent(run: Execution, suspicion: Suspicion) -> None:
    """A fault that no run raises, and so no program catches. What follows it is still checked."""
    key = (suspicion.fault.span.path, suspicion.fault.line, suspicion.fault.code)
    if key not in run.findings.blamed and run.findings.blamed.isdisjoint(suspicion.causes):
        run.findings.blamed.add(key)
        run.findings.faults.append(suspicion.fault)


def describe(
    run: Execution, error: MismatchError, subject: str, given: Sequence[Value]
) -> Suspicion:
    """`given` are the arguments of the op, or of the layer and its call."""
    source, node = run.place
    message = without_serials(f"{error.subject or subject} {error.detail}")
    origins = list(_origins(message, given)) if error.code == "shape" else []
    explained = (_explain(size, run.place) for size in origins)
    notes = ["; ".join(filter(None, explained)), _route(run)]
    if run.arguments:
        notes.append(f"with the arguments {' '.join(run.arguments)}")
    line = _line_of(node)
    places = [frame.place for frame in reversed(run.stack) if frame.place != run.place]
    places += [x.made_at for x in flat(given) if type(x) is Tensor and x.made_at is not None]
    calls = tuple(dict.fromkeys(span_of(one.source.path, one.node) for one in places))
    span = span_of(source.path, node)
    fault = Fault(span, line, error.code, message, tuple(filter(None, notes)), calls)
    causes: set[object] = {(source.path, line)}
    # One wrong size or one wrong Variable often clashes with several ops in a row.
    clash = frozenset(map(int, origins)) or error.code
    causes |= {(size.place, clash) for size in origins if len(origins) > 1}
    if error.code != "shape":
        causes.add((message, tuple(x for x in given if type(x) is Traced)))
    causes |= {(value, clash) for value in given if type(value) is Tensor}
    causes |= {value for value in flat(given) if follows_a_fault(run, value)}
    return Suspicion(fault, causes)


def follows_a_fault(run: Execution, value: Value) -> bool:
    """Whether it was worked out from the result of a faulty op, so that it cannot be blamed."""
    if type(value) is Unknown and value.why is not None and value.why[1] is AT_FAULT:
        run.findings.blamed.add(value)
    return type(value) in (Tensor, Unknown) and value in run.findings.blamed


def pass_on_blame(run: Execution, given: Sequence[Value], result: Value) -> None:
    if run.findings.faults and any(follows_a_fault(run, value) for value in flat(given)):
        run.findings.blamed.update(x for x in flat([result]) if type(x) in (Tensor, Unknown))


def flat(values: Sequence[Value]) -> Iterator[Value]:
    """With the items of tuples and lists."""
    for value in values:
        inner = value.fields.values() if type(value) is Instance else ()
        for series in (field for field in inner if type(field) is Series):
            yield from (*parts_of(series.items), series.more)
        yield from flat(value) if isinstance(value, tuple) else [value]


def _line_of(node: ast.expr | ast.stmt) -> int:
    method = node.func if isinstance(node, ast.Call) else None
    return (method.end_lineno if isinstance(method, ast.Attribute) else None) or node.lineno


def _origins(message: str, given: Sequence[Value]) -> Iterator[Traced]:
    """The sizes that clash: those that the message names, or else those in which shapes differ."""
    detail = message.partition("; ")[0]
    options, axes = _sizes_in(given)
    shapes = list(_SHAPE.finditer(detail))
    bare = _SHAPE.sub(lambda shape: " " * len(shape[0]), detail)
    named = [(int(found[0]), found.start()) for found in _NUMBER.finditer(bare)]
    if not any(size == number for number, _ in named for size in options + axes):
        each = [[int(number) for number in _NUMBER.findall(shape[0])] for shape in shapes]
        named = [
            (number, shape.start())
            for shape, numbers in zip(shapes, each, strict=True)
            for number in numbers
            if any(other.count(number) != numbers.count(number) for other in each)
        ]
        if each and len(each[0]) == len(each[-1]):  # What is wanted, and what is given.
            pairs = [pair for pair in zip(each[0], each[-1], strict=True) if pair[0] != pair[1]]
            places = (shapes[0].start() - 1, shapes[-1].start())
            named = [x for pair in pairs for x in zip(pair, places, strict=True)] or named
    for number in dict.fromkeys(number for number, _ in named[:4]):
        position = next(position for other, position in named if other == number)
        # A message says what is wanted before it shows the input.
        is_wanted = not shapes or position < shapes[0].start()
        candidates = options + axes if is_wanted else axes + options
        found = next((size for size in candidates if size == number), None)
        if found is not None:
            yield found


def _sizes_in(given: Sequence[Value]) -> tuple[list[Traced], list[Traced]]:
    """Those that are given as numbers, and those of Variables, from their last axes."""
    values = list(flat(given))
    axes = (size for x in values if type(x) is Tensor for size in reversed(x.loose.shape))
    return [x for x in values if type(x) is Traced], [x for x in axes if type(x) is Traced]


def _explain(size: Traced, here: Place) -> str:
    where = _where(size.place, here)
    if isinstance(size.place.node, ast.Constant):
        return "" if where == f"line {here.node.lineno}" else f"{size} is written on {where}"
    words = f"{size} {size.relation.replace('{}', _text(size.place.node))} ({where})"
    if size.call is not None and isinstance(size.place.node, ast.Name) and size.call != here:
        is_in_a_helper = not isinstance(getattr(size.call.node, "func", None), ast.Attribute)
        if is_in_a_helper and getattr(size.call.node, "args", None):
            return f"{words[:-1]}, for {_text(size.call.node)} on {_where(size.call, here)})"
    return words


def _where(place: Place, here: Place) -> str:
    line = f"line {_line_of(place.node)}"
    return line if place.source is here.source else f"{line} of {place.source.path.name}"


def _text(node: ast.AST) -> str:
    text = ast.unparse(node)
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 3]}..."


def _route(run: Execution) -> str:
    """As in "in blocks[0].out, called from line 17"."""
    modules = [frame for frame in run.stack if type(frame.callee) is Instance]
    inner = {frame.place for frame in modules[1:]} - {frame.place for frame in modules[:1]}
    places = [frame.place for frame in reversed(run.stack) if frame.place not in inner]
    lines = [
        _where(place, run.place)
        for place in dict.fromkeys(places)
        if place != run.place and isinstance(place.node, ast.expr)
    ]
    parts = [f"called from {', from '.join(dict.fromkeys(lines))}"] if lines else []
    functions = [frame.callee for frame in run.stack if type(frame.callee) is Function]
    if len(modules) > 1:
        parts.insert(0, f"in {_module_path(modules)}")
    elif functions and lines:
        owner = f"{functions[-1].owner.name}." if functions[-1].owner else ""
        parts.insert(0, f"in {owner}{functions[-1].name}")
    return ", ".join(parts)


def _module_path(calls: Sequence[Frame]) -> str:
    path, above = "", None
    for frame in calls:
        step = None if above is None else _path_to(above, frame.callee, set())
        node = frame.place.node
        if step is None:
            text = _text(node.func) if isinstance(node, ast.Call) else ""
            step, path = "" if text.endswith("summary") else text, ""
        path, above = path + (step or frame.callee.cls.name), frame.callee
    return path


def _path_to(owner: Value, wanted: Instance, seen: set[Object]) -> str | None:
    if owner is wanted:
        return ""
    members: list[tuple[str, Value]] = []
    if isinstance(owner, tuple | Series):
        items = owner if isinstance(owner, tuple) else owner.items[:1000]
        members = [(f"[{position}]", item) for position, item in enumerate(items)]
    elif type(owner) in (Instance, Object) and owner not in seen:
        seen.add(owner)
        for key, value in owner.fields.items():
            if isinstance(key, Marker):
                members.append(("", value))
            elif type(owner) is Object:
                members.append((f"[{key!r}]", value))
            else:
                members.append((f"[{key}]" if str(key).isdigit() else f".{key}", value))
    for step, member in sorted(members, key=lambda item: item[1] is not wanted):
        if (rest := _path_to(member, wanted, seen)) is not None:
            return step + rest
    return None
