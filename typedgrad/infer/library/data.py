"""`typedgrad.data`: the data sets, the readers, `batches` and `loader`."""

import functools
from collections.abc import Callable, Sequence

from typedgrad.infer.engine import calls, flow, iteration, loops, operators
from typedgrad.infer.engine.constants import new_dict, new_list
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.forgetting import FROZEN, load
from typedgrad.infer.engine.joins import any_item
from typedgrad.infer.engine.models import (
    DICT,
    ENTRIES,
    LIST,
    MODELS,
    TUPLE,
    built_in,
    is_a,
    method,
    model,
)
from typedgrad.infer.engine.sequences import Repeated
from typedgrad.infer.engine.values import (
    BARE,
    MISSING,
    Bound,
    Instance,
    Marker,
    Native,
    Series,
    Tensor,
    Unknown,
    Value,
    from_size,
    is_constant,
    kind_of,
    record,
)
from typedgrad.infer.library import axes
from typedgrad.infer.library.rule_calls import CPU, apply, device_name
from typedgrad.infer.python import arrays, dicts, records
from typedgrad.infer.python.builtins import length
from typedgrad.rules import data as rules
from typedgrad.rules.meanings import BATCH
from typedgrad.rules.patterns import Run
from typedgrad.rules.sizes import UNKNOWN, Size
from typedgrad.rules.spec import Spec

BATCHES = built_in("typedgrad.data.Batches", is_partial=True)
_SPLITS = built_in("typedgrad.data.Splits")
_VOCABULARY = built_in("typedgrad.data.Vocabulary", is_partial=True)
_IMAGE_FOLDER = built_in("typedgrad.data.ImageFolder", is_partial=True)
_SAMPLER = built_in("typedgrad.data.WeightedRandomSampler", is_partial=True)
_CORPUS = MODELS["typedgrad.data.Corpus"] = records.named_tuple("Corpus", ("ids", "vocabulary"))
_AUDIO = MODELS["typedgrad.data.Audio"] = records.named_tuple("Audio", ("samples", "rate"))
MODELS["typedgrad.data.Dataset"] = MODELS["typing.Protocol"]
_EPOCH, _COUNT, _ITEM = Marker("EPOCH"), Marker("COUNT"), Marker("ITEM")
_PAIRS = Marker("PAIRS")
_LARGEST_COLLATED = 256


def _on_cpu(dtype: str | None, *shape: Size) -> Tensor:
    return Tensor(Spec(dtype, shape, "CPU"))


def _splits(
    run: Execution, picture: Sequence[int], counts: Sequence[Size], classes: Value
) -> Value:
    made = run.new(_SPLITS)
    for name, count in zip(("train", "test"), counts, strict=True):
        images = _on_cpu("u8", count, *picture)
        made.fields[name] = (images, _on_cpu("i64", images.spec.shape[0]))
    names = Series((), Unknown(str), classes)
    made.fields.update({"classes": new_list(run, names, TUPLE), FROZEN: True})
    return made


model("typedgrad.data.fashion_sample")(lambda run: _splits(run, (1, 28, 28), (2000, 500), 10))


@model("typedgrad.data.mnist", "typedgrad.data.fashion_mnist")
def _grey(run: Execution, folder: Value, download: Value = False) -> Value:
    return _splits(run, (1, 28, 28), (UNKNOWN, UNKNOWN), 10)


@model("typedgrad.data.cifar10")
def _cifar10(run: Execution, folder: Value, download: Value = False) -> Value:
    return _splits(run, (3, 32, 32), (UNKNOWN, UNKNOWN), 10)


@model("typedgrad.data.cifar100")
def _cifar100(
    run: Execution, folder: Value, download: Value = False, coarse: Value = False
) -> Value:
    classes = operators.branch(run, coarse, lambda: 20, lambda: 100)
    return _splits(run, (3, 32, 32), (UNKNOWN, UNKNOWN), classes)


model("typedgrad.data.read_idx")(lambda run, path: _on_cpu(None, Run()))


@model("typedgrad.data.read_wav")
def _wav(run: Execution, path: Value) -> Value:
    return record(_AUDIO, [_on_cpu("f32", UNKNOWN, UNKNOWN), Unknown(int)])


@model("typedgrad.data.read_pairs")
def _pairs(run: Execution, path: Value, *args: Value, **options: Value) -> Value:
    return new_list(run, Series((), (Unknown(str), Unknown(str))))


@model("typedgrad.data.read_words", "typedgrad.data.read_characters")
def _corpus(run: Execution, path: Value, vocabulary: Value = None, encoding: Value = None) -> Value:
    if vocabulary is None:
        vocabulary = calls.call(run, _VOCABULARY, [Unknown()])
    return record(_CORPUS, [_on_cpu("i64", UNKNOWN), vocabulary])


@method(_VOCABULARY, "__init__")
def _vocabulary(run: Execution, made: Instance, tokens: Value, unknown: Value = None) -> None:
    made.fields.update({_COUNT: Unknown(int), FROZEN: True})
    made.fields[_COUNT].name_size("vocabulary")


method(_VOCABULARY, "__getitem__")(lambda run, vocabulary, token: Unknown(int))
method(_VOCABULARY, "__contains__")(lambda run, vocabulary, token: Unknown(bool))
method(_VOCABULARY, "decode")(lambda run, vocabulary, ids: new_list(run, Series((), Unknown(str))))
method(_VOCABULARY, "__iter__")(lambda run, own: iteration.iterator(run, Series((), Unknown(str))))


@method(_VOCABULARY, "encode")
def _encode(run: Execution, vocabulary: Instance, tokens: Value) -> Value:
    return _on_cpu("i64", arrays.as_size(iteration.series_of(run, tokens).count))


@model("typedgrad.data.read_image", traces=True)
def _image(run: Execution, path: Value, size: Value = None) -> Value:
    sides = size if type(size) is tuple and len(size) == 2 else (size, size)
    known = (x if isinstance(x, int) else UNKNOWN for x in sides)
    return _on_cpu("u8", 3, *known)


@method(_IMAGE_FOLDER, "__init__", traces=True)
def _image_folder(
    run: Execution, made: Instance, folder: Value, size: Value = None, classes: Value = None
) -> None:
    names = new_list(run, Series((), Unknown(str)), TUPLE)
    made.fields.update({_ITEM: _image(run, folder, size), _COUNT: Unknown(int), "classes": names})


@method(_IMAGE_FOLDER, "__getitem__")
def _picture(run: Execution, folder: Instance, index: Value) -> Value:
    return loops.renewed(load(run, folder, _ITEM)), Unknown(int)


@model("typedgrad.data.pad_sequences")
def _pad_sequences(run: Execution, sequences: Value, value: Value = 0) -> Value:
    apply(run, "pad_sequences", rules.need_sequences, [sequences, value])
    series = iteration.series_of(run, sequences)
    item = flow.blurred(run, any_item(run, series.items, series.more))
    spec, count = item.loose if type(item) is Tensor else BARE, arrays.as_size(series.count)
    lengths = [run.spec_of(x).shape[:1] for x in series.items if type(x) is Tensor]
    if (
        series.is_exact
        and len(lengths) == count
        and all(x and type(x[0]) is not Run and isinstance(x[0], int) for x in lengths)
    ):
        spec = spec.with_size(0, max(int(x[0]) for x in lengths))
    return Tensor(spec.with_shape((count, *spec.shape))), Tensor(Spec("i64", (count,), spec.device))


@method(_SAMPLER, "__init__")
def _weighted_sampler(
    run: Execution,
    made: Instance,
    weights: Value,
    num_samples: Value = None,
    *_: Value,
    **__: Value,
) -> None:
    made.fields["num_samples"] = length(run, weights) if num_samples is None else num_samples


method(_SAMPLER, "__len__")(lambda run, sampler: load(run, sampler, "num_samples"))
method(_SAMPLER, "__iter__")(lambda run, own: iteration.iterator(run, Series((), Unknown(int))))


@method(BATCHES, "__len__")
@method(_VOCABULARY, "__len__")
@method(_IMAGE_FOLDER, "__len__")
def _count(run: Execution, owner: Instance) -> Value:
    count = load(run, owner, _COUNT)
    return Unknown(int) if count is MISSING else count


@method(BATCHES, "__iter__")
def _epoch(run: Execution, batches: Instance) -> Value:
    read = load(run, batches, _EPOCH)
    series = calls.call(run, read, ()) if type(read) is Bound else None
    series = flow.blurred(run, series)
    return iteration.iterator(run, series if type(series) is Series else Series((), Unknown()))


def _in_batches(
    run: Execution,
    rows: Value,
    size: Value,
    drop_last: Value,
    held: Value,
    read: Callable[[], Callable[[Size], Value]],
) -> Value:
    """`read` starts an epoch, and gives what makes a batch of a number of rows."""
    made = run.new(BATCHES)
    count: Value = Unknown(int)
    rest = None
    if isinstance(rows, int) and isinstance(size, int) and size > 0 and isinstance(drop_last, bool):
        rest = 0 if drop_last else rows % size
        count = rows // size + bool(rest)

    def epoch(run: Execution, held: Value) -> Series:
        batch = read()
        if rest is None:
            is_whole = drop_last is True or (isinstance(size, int) and size == 1)
            return Series((), batch(arrays.as_size(size) if is_whole else UNKNOWN), count)
        usual = batch(size) if rows >= size else None
        return Series(Repeated(usual, batch(rest) if rest else usual, count))

    made.fields.update({_EPOCH: Bound(Native("epoch", epoch), held), _COUNT: count, FROZEN: True})
    return made


@model("typedgrad.data.batches", traces=True)
def _batches(
    run: Execution,
    *variables: Value,
    batch_size: Value,
    shuffle: Value = False,
    drop_last: Value = False,
    device: Value = None,
) -> Value:
    apply(run, "batches", rules.need_rows, [variables])
    specs = [run.spec_of(x) if type(x) is Tensor else BARE for x in variables]
    sizes = [spec.shape[0] for spec in specs if spec.shape]
    rows = next((size for size in sizes if isinstance(size, int)), Unknown(int))

    def batch(size: Size) -> Value:
        first = axes.with_meaning(size, BATCH, run.place)  # One name for all the columns.
        return tuple(
            Tensor(
                Spec(
                    spec.dtype,
                    _with_rows(spec, first),
                    spec.device if device is None else device_name(device),
                )
            )
            for spec in specs
        )

    return _in_batches(run, rows, batch_size, drop_last, (), lambda: batch)


def _with_rows(spec: Spec, rows: Size) -> tuple[Size, ...]:
    is_open = not spec.shape or isinstance(spec.shape[0], Run)
    return (rows, Run()) if is_open else (rows, *spec.shape[1:])


@model("typedgrad.data.loader", traces=True)
def _loader(
    run: Execution,
    dataset: Value,
    *,
    batch_size: Value,
    collate: Value = None,
    drop_last: Value = False,
    sampler: Value = None,
    device: Value = CPU,
    **options: Value,
) -> Value:
    def read() -> Callable[[Size], Value]:
        if type(sampler) is Instance and sampler.cls.source:  # Its `__iter__` may change things.
            iteration.series_of(run, sampler)

        source = dataset
        if collate is None and type(dataset) is Instance and dataset.cls is LIST:
            series = iteration.series_of(run, dataset)
            if isinstance(series.items, tuple):
                *items, more = (_with_pairs(run, x) for x in (*series.items, series.more))
                source = new_list(run, Series(tuple(items), more))

        def item_of_source() -> Value:
            item = operators.get_item(run, source, Unknown(int))
            return _with_pairs(run, item) if collate is None else item

        def take(give: Callable[[Value], None]) -> None:
            loops.summarise(run, lambda: give(item_of_source()))

        seen = iteration.collected(run, take)
        item = flow.blurred(run, any_item(run, seen.items, seen.more))
        if collate is None:
            return functools.partial(_stacked, run, item, device_name(device))
        return functools.partial(_collated, run, item, collate)

    count = length(run, dataset if sampler is None else sampler)
    return _in_batches(run, count, batch_size, drop_last, (dataset, collate, sampler), read)


def _collated(run: Execution, item: Value, collate: Value, size: Size) -> Value:
    if isinstance(size, int) and size <= _LARGEST_COLLATED:
        items = Series(tuple(loops.renewed(item) for _ in range(size)))
    else:
        items = Series((), item, from_size(size))
    return _one_of_many(run, calls.call(run, collate, [new_list(run, items)]))


def _with_pairs(run: Execution, item: Value) -> Value:
    """The item with each dict as a tuple of `_PAIRS` and its entries, which joins key by key."""
    item = flow.blurred(run, item)
    if type(item) is tuple:
        return tuple(_with_pairs(run, part) for part in item)
    if not is_a(item, DICT):
        return item
    pairs = flow.blurred(run, flow.retrying(run, lambda: dicts.entries(run, item)))
    if type(pairs) is not Series or not pairs.is_exact:
        return run.unknown("the keys of this data set's items are not known")
    return (_PAIRS, *((key, _with_pairs(run, value)) for key, value in pairs.items))


def _is_pairs(value: Value) -> bool:
    return type(value) is tuple and bool(value) and value[0] is _PAIRS


def _stacked(run: Execution, item: Value, device: str | None, size: Size) -> Value:
    first = axes.with_meaning(size, BATCH, run.place)

    def column(value: Value, is_in_a_dict: bool = False) -> Value:
        value = flow.blurred(run, value)
        if _is_pairs(value):
            if not all(is_constant(key) for key, _ in value[1:]):
                return run.unknown("the keys of this data set's items are not known")
            return new_dict(run, {key: column(own, True) for key, own in value[1:]})
        if is_in_a_dict and kind_of(value) is str:
            return new_list(run, Series((), Unknown(str), from_size(size)))
        if not _is_stackable(value):  # It may be a dict, or text.
            return run.unknown("the items of this data set are not known")
        spec = value.loose if type(value) is Tensor else arrays.described(run, value, floats="f32")
        return Tensor(Spec(spec.dtype, (first, *spec.shape), device))

    if _is_stackable(item) and not _is_pairs(item):
        return _one_of_many(run, tuple(map(column, item if isinstance(item, tuple) else (item,))))
    return _one_of_many(run, column(item))


def _is_stackable(value: Value) -> bool:
    is_number = kind_of(value) in (bool, int, float)
    return is_number or type(value) is Tensor or isinstance(value, tuple) or is_a(value, LIST)


def _one_of_many(run: Execution, batch: Value) -> Value:
    """One dict stands for those of all batches, so a write to it may or may not hold later."""
    parts = batch if isinstance(batch, tuple) else ()
    if is_a(batch, DICT) and not (table := batch.fields[ENTRIES]).twins:
        table.twins, parts = [table], tuple(table.fields.values())
    for part in parts:
        _one_of_many(run, part)
    return batch
