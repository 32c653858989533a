"""`Module` and `Sequential`, the bases of the user's own classes."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

from typedgrad.infer.engine import attributes, calls, flow, iteration, loops
from typedgrad.infer.engine.constants import new_list
from typedgrad.infer.engine.execution import Execution, Frame
from typedgrad.infer.engine.forgetting import escape, is_forgotten, load, unseen_call
from typedgrad.infer.engine.heap import changes, still_hold
from typedgrad.infer.engine.joins import join
from typedgrad.infer.engine.models import (
    DICT,
    ENTRIES,
    ITEMS,
    LIST,
    TUPLE,
    built_in,
    fail,
    is_a,
    method,
)
from typedgrad.infer.engine.values import (
    BARE,
    MISSING,
    Choice,
    Instance,
    Marker,
    Object,
    Series,
    Spread,
    Tensor,
    Unknown,
    Value,
    alternatives,
    is_constant,
    serial,
)
from typedgrad.infer.library import annotations, hooks
from typedgrad.infer.python import dicts
from typedgrad.infer.python.builtins import nothing

MODULE = built_in("typedgrad.nn.Module")
SEQUENTIAL = built_in("typedgrad.nn.Sequential", MODULE)
_MORE = Marker("MORE")  # The key of a Sequential's layers after those that are known one by one.
_MOST_REMEMBERED = 4
_READS_IN_A_STEP = 3

MODULE.fields["training"] = True
method(MODULE, "zero_grad")(nothing)
method(MODULE, "requires_grad_")(lambda run, module, requires_grad=True: module)
method(MODULE, "register_forward_pre_hook")(functools.partial(hooks.register, True))
method(MODULE, "register_forward_hook")(functools.partial(hooks.register, False))
method(MODULE, "extra_repr")(lambda run, module: Unknown(str))
method(MODULE, "eval")(lambda run, module: attributes.call_method(run, module, "train", False))


@method(MODULE, "forward", takes_spread=True)
def _not_implemented(run: Execution, /, *args: Value, **kwargs: Value) -> Value:
    return fail(run, NotImplementedError)


@method(MODULE, "__call__", takes_choices=True, takes_spread=True)
def call_module(run: Execution, module: Instance, /, *args: Value, **kwargs: Value) -> Value:
    module = flow.certain(run, module)
    if type(module) is not Instance:
        return unseen_call(run, module, *args, *kwargs.values())
    is_outermost = not any(type(frame.callee) is Instance for frame in run.stack)

    def forward(args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
        run.stack.append(Frame(module, run.place))
        try:
            return annotations.guarded_call(
                run, attributes.get(run, module, "forward"), args, kwargs
            )
        finally:
            run.stack.pop()

    if run.heap.get(module, hooks.HOOKS) is not MISSING:
        return hooks.with_hooks(run, module, forward, args, kwargs)
    key = _signature((args, tuple(kwargs.items()))) if is_outermost else None
    call = functools.partial(forward, args, kwargs)
    return call() if key is None else _once(run, (module, key), call)


def _signature(value: Value) -> Value:
    """What tells one call from another, or None if there is more to it than dtypes and shapes."""
    if type(value) is Tensor:
        return value.kind, value.spec
    if type(value) is tuple:
        parts = tuple(map(_signature, value))
        return None if None in parts else parts
    return (type(value), value) if is_constant(value) and type(value) is not slice else None


def _once(run: Execution, key: Value, action: Callable[[], Value]) -> Value:
    """A training loop calls one model again and again. While nothing changes, once is enough."""
    known = run.remembered.setdefault(key, [])
    for reads, result in known:
        if still_hold(reads):
            run.heap.repeat(reads)
            run.guesses += 1
            run.steps += len(reads) // _READS_IN_A_STEP
            return result
    before, born, counts = run.heap.now(), serial(), _counts(run)
    with run.heap.watching() as reads:
        result = action()
    is_pure = all(owner.born > born for owner, _ in changes(before, run.heap.now()))
    is_certain = Choice not in map(type, reads.values()) and Unknown not in map(
        type, reads.values()
    )
    if is_pure and is_certain and counts == _counts(run) and _is_fixed(result):
        known.append((reads, result))
        del known[:-_MOST_REMEMBERED]
    return result


def _counts(run: Execution) -> tuple[int, ...]:
    return run.forks, run.unseen_calls, run.backward_passes, run.mismatches


def _is_fixed(value: Value) -> bool:
    """Whether another call would give one that cannot be told from it."""
    if isinstance(value, tuple):
        return all(map(_is_fixed, value))
    return is_constant(value) or (
        type(value) is Tensor and all(isinstance(size, int) for size in value.loose.shape)
    )


@method(MODULE, "__setattr__", takes_choices=True)
def set_member(run: Execution, module: Instance, name: Value, value: Value) -> None:
    module = flow.certain(run, module)
    if type(module) is Instance and type(name) is str and type(value) is Tensor:
        current = flow.decided(run, run.heap.get(module, name))
        if type(current) is Tensor and (current.kind, value.kind) == ("Buffer", "Variable"):
            value = Tensor(value.spec, "Buffer")
    attributes.put_plainly(run, module, name, value)


class Members:
    """The Parameters, Buffers and modules below a module, by name and in the library's order."""

    def __init__(self, run: Execution, module: Value, deep: bool = True) -> None:
        self._run, self._deep = run, deep
        self.found: list[tuple[str, Value]] = []
        self.uncertain: list[Value] = []  # What may be a member, or hold some.
        self._above: set[int] = set()
        self._visit(module, "")

    def _visit(self, owner: Value, prefix: str) -> None:
        self._above.add(id(owner))
        nested = []
        for key, member in self._contents(owner):
            member = flow.decided(self._run, member)
            if type(member) is Tensor and member.kind in ("Parameter", "Buffer"):
                self.found.append((f"{prefix}{key}", member))
            elif type(member) is Choice or (type(member) is Unknown and member.kind is None):
                sides = [x for x in alternatives(member) if not is_constant(x) and x is not MISSING]
                self.uncertain += [x for x in sides if getattr(x, "kind", None) != "Variable"]
            elif _may_hold_members(member) and id(member) not in self._above:
                nested.append((f"{prefix}{key}", member))
        for path, member in nested:
            if is_a(member, MODULE):
                self.found.append((path, member))
            if self._deep or not is_a(member, MODULE):
                self._visit(member, f"{path}.")
        self._above.remove(id(owner))

    def _contents(self, owner: Value) -> Sequence[tuple[object, Value]]:
        run = self._run
        if isinstance(owner, tuple):
            return list(enumerate(owner))
        if type(owner) is not Instance or is_forgotten(run, owner):
            return [("", Unknown())]
        if ITEMS in owner.fields:
            series = flow.blurred(run, load(run, owner, ITEMS))
            if type(series) is not Series or not isinstance(series.items, tuple):
                return [("", Unknown())]
            self.uncertain += [x for x in alternatives(series.more) if _may_hold_members(x)]
            return list(enumerate(series.items))
        if _MORE in owner.fields:
            self.uncertain += alternatives(owner.fields[_MORE].more)
        table = owner.fields.get(ENTRIES, owner)
        if is_forgotten(run, table):
            return [("", Unknown())]
        keys = [key for key in run.heap.keys(table) if not isinstance(key, Marker)]
        return [(key, load(run, table, key)) for key in keys if key != "training"]

    def distinct(self, keep: Callable[[Value], bool], named: bool, other: Value) -> Series:
        """Those that `keep` takes, each once. `other` stands for any that is not certain."""
        first = {id(x): (name, x) for name, x in reversed(self.found) if keep(x)}
        pairs = [pair for pair in self.found if first.get(id(pair[1]), (None,))[0] == pair[0]]
        if self.uncertain:
            more = join(self._run, other, *(x for _, x in pairs if type(x) is Tensor))
            return Series((), (Unknown(str), more) if named else more)
        return Series(tuple(pairs if named else (member for _, member in pairs)))


def _may_hold_members(value: Value) -> bool:
    if type(value) is Instance:
        return any(cls in (MODULE, LIST, TUPLE, DICT) for cls in value.cls.mro)
    return isinstance(value, tuple) or (type(value) is Unknown and value.kind is None)


def _variables(kind: str, named: bool, run: Execution, module: Value) -> Value:
    def produce() -> Series:
        members = Members(run, module)
        return members.distinct(lambda x: getattr(x, "kind", "") == kind, named, Tensor(BARE, kind))

    return iteration.lazy(run, produce, ())  # Whoever takes them cannot change their shapes.


def _modules(deep: bool, named: bool, run: Execution, module: Value) -> Value:
    members = Members(run, module, deep)
    members.found[:0] = [("", module)] * deep
    series = members.distinct(lambda x: is_a(x, MODULE), named, Unknown())
    if not series.is_exact:  # Those that are known are still worth following.
        escape(run, *members.uncertain)
        members.uncertain = []
        series = Series(members.distinct(lambda x: is_a(x, MODULE), named, None).items, series.more)
    return iteration.iterator(run, series)


for _prefix in ("", "named_"):
    _named = bool(_prefix)
    method(MODULE, f"{_prefix}parameters")(functools.partial(_variables, "Parameter", _named))
    method(MODULE, f"{_prefix}buffers")(functools.partial(_variables, "Buffer", _named))
    method(MODULE, f"{_prefix}modules")(functools.partial(_modules, True, _named))
    method(MODULE, f"{_prefix}children")(functools.partial(_modules, False, _named))


def _children(run: Execution, module: Value) -> Iterator[Instance]:
    """Also those that it only may have."""
    members = Members(run, module, deep=False)
    yield from (member for _, member in members.found if is_a(member, MODULE))
    for holder in members.uncertain:
        if is_a(holder, MODULE):
            yield holder
        elif type(holder) is not Unknown and _may_hold_members(holder):
            yield from _children(run, holder)


@method(MODULE, "train")
def _train(run: Execution, module: Instance, mode: Value = True) -> Value:
    waiting, seen = [module], {module}
    for one in waiting:
        own = attributes.inherited(run, one.cls.mro, "train")
        is_entered = any(x.callee is own and x.receiver is one for x in run.stack)
        if one is not module and own is not MODULE.fields["train"] and not is_entered:
            calls.call(run, own, [one, mode])
        elif one.cls.source is not None or one is module or one.cls is SEQUENTIAL:
            if one.fields.get("training", True) is not mode:
                flow.store(run, one, "training", mode)
            new = [child for child in dict.fromkeys(_children(run, one)) if child not in seen]
            waiting += new
            seen.update(new)
    return module


@method(MODULE, "apply")
def _apply(run: Execution, module: Instance, function: Value) -> Value:
    series = iteration.series_of(run, _modules(True, False, run, module))
    for member in reversed(series.items):
        calls.call(run, function, [member])
    if not series.is_exact:
        loops.any_number_of_times(run, lambda: calls.call(run, function, [Unknown()]))
    return module


def _layers(run: Execution, sequential: Value) -> Series:
    """Its (name, module) pairs. Only for use under `flow.retrying`."""
    if type(sequential) is not Instance or is_forgotten(run, sequential):
        return Series(
            (), (Unknown(str), run.unknown("the layers of this Sequential are not known"))
        )
    pairs = []
    for key in run.heap.keys(sequential):
        layer = None if isinstance(key, Marker) or key == "training" else load(run, sequential, key)
        sides = alternatives(layer)
        if not all(is_a(side, MODULE) for side in sides):
            layer = flow.certain(run, layer)
        if (
            is_a(layer, MODULE)
            or type(layer) is Choice
            or (type(layer) is Unknown and not layer.kind)
        ):
            pairs.append((key, layer))
    rest = sequential.fields.get(_MORE)
    return Series(tuple(pairs), MISSING if rest is None else (Unknown(str), rest.more))


@method(SEQUENTIAL, "__init__", takes_choices=True, takes_spread=True)
def _sequential(run: Execution, made: Instance, *layers: Value) -> None:
    # Set now, or `eval()` would add a key, and no remembered call of the model would hold.
    flow.store(run, made, "training", True)
    named: Sequence[tuple[Value, Value]] = [(str(i), layer) for i, layer in enumerate(layers)]
    if len(layers) == 1 and is_a(flow.certain(run, layers[0]), DICT):
        pairs = dicts.entries(run, layers[0])
        if not pairs.is_exact:
            return escape(run, made, *layers)
        named = pairs.items
    elif len(layers) == 1 and type(layers[0]) is Unknown:
        return escape(run, made)
    for position, (name, layer) in enumerate(named):
        if type(layer) is Spread:
            rest = (x.series.more if type(x) is Spread else x for _, x in named[position:])
            made.fields[_MORE] = Series((), join(run, *rest))
            break
        flow.store(run, made, name, layer)


def _only_layers(pairs: Series) -> Series:
    more = MISSING if pairs.is_exact else pairs.more[1]
    return Series(tuple(layer for _, layer in pairs.items), more)


@method(SEQUENTIAL, "forward", takes_choices=True)
def _in_turn(run: Execution, sequential: Instance, x: Value) -> Value:
    layers, place = _only_layers(_layers(run, flow.certain(run, sequential))), run.place
    current = Object(run.assumed)
    current.fields[ITEMS] = x

    def through(layer: Value) -> None:
        run.place = place
        run.heap.set(current, ITEMS, calls.call(run, layer, [run.heap.get(current, ITEMS)]))

    for layer in layers.items:
        through(layer)
    loops.over(run, Series((), layers.more), through)
    return run.heap.get(current, ITEMS)


method(SEQUENTIAL, "__len__")(lambda run, sequential: _layers(run, sequential).count)


@method(SEQUENTIAL, "__iter__")
def _each_layer(run: Execution, sequential: Instance) -> Value:
    return iteration.iterator(run, _only_layers(_layers(run, sequential)))


@method(SEQUENTIAL, "__getitem__")
def _layer_at(run: Execution, sequential: Instance, index: Value) -> Value:
    pairs = _layers(run, sequential)
    pick = LIST.fields["__getitem__"].function
    if not isinstance(index, slice):
        return pick(run, new_list(run, _only_layers(pairs)), index)
    return calls.call(
        run, SEQUENTIAL, [calls.call(run, DICT, [pick(run, new_list(run, pairs), index)])]
    )


@method(SEQUENTIAL, "__setitem__")
def _replace_layer(run: Execution, sequential: Instance, index: Value, layer: Value) -> None:
    pairs = _layers(run, sequential)
    if pairs.is_exact and isinstance(index, int) and -len(pairs.items) <= index < len(pairs.items):
        flow.store(run, sequential, pairs.items[index][0], layer)
    else:
        escape(run, sequential, layer)
