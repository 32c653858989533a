"""Gives axes their meanings, and finds the faults in which every size fits."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from typedgrad.infer.engine import flow, reports
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.values import (
    Function,
    Instance,
    Place,
    Tensor,
    Traced,
    Value,
    has_rank,
    symbol,
    traced,
)
from typedgrad.rules import meanings
from typedgrad.rules.errors import MismatchError, ShapeError
from typedgrad.rules.meanings import (
    BATCH,
    FEATURE,
    HEIGHT,
    POSITIONS,
    TIME,
    WIDTH,
    AxisError,
    Factor,
    factors_of,
    meanings_of,
)
from typedgrad.rules.shape import unpacked
from typedgrad.rules.sizes import UNKNOWN, Polynomial, Shape, Size

_STATISTICS = {"mean", "var", "std", "norm", "max", "min", "logsumexp", "sum", "median"}
_SOFTMAXES = {"softmax", "log_softmax", "Softmax", "LogSoftmax"}
# These work along an axis and keep the shape. With each is its default axis.
_ALONG = {"normalize": 1, "flip": None, "roll": None, "cumsum": None, "cumprod": None, "sort": -1}
_ARITHMETIC = {
    "add",
    "subtract",
    "multiply",
    "divide",
    "where",
    "masked_fill",
    "maximum",
    "minimum",
}
_SEQUENCE_LAYERS = ("RNN", "GRU", "LSTM", "MultiheadAttention", "Transformer")
_LAYERS_OF_FEATURES = ("Linear", "BatchNorm", "GroupNorm", "InstanceNorm", "LayerNorm", "RMSNorm")
_ON_PURPOSE = "; if this is meant, add `# type: ignore[axis]`"


def with_meaning(size: Size, meaning: str | None, place: Place) -> Size:
    """A size that has no meaning yet is given this one."""
    factors = factors_of(size)
    if meaning is None or len(factors) != 1 or factors[0].meaning is not None:
        return size
    if isinstance(size, int):
        return _with_factors(size, [factors[0]._replace(meaning=meaning)], place)
    return symbol(meaning=meaning) if size is UNKNOWN else size


def _with_factors(size: int, factors: Sequence[Factor], place: Place) -> Traced:
    made = traced(size, place, "comes from {}")
    if type(size) is Traced:
        vars(made).update(vars(size))
    made.factors = tuple(factors)
    return made


def observe(
    run: Execution,
    name: str,
    given: Sequence[Value],
    positional: Sequence[Any],
    options: Mapping[str, Any],
    result: Value,
) -> None:
    """Called after each op or layer that its rule has accepted, with a result that is new."""
    operands = [x for x in reports.flat(given) if type(x) is Tensor and x.kind != "ndarray"]
    result = result[0] if type(result) is tuple and result else result
    if type(result) is not Tensor or not has_rank(result.loose):
        return
    if operands and all(has_rank(x.loose) for x in operands):
        _Op(run, name, operands, positional, options, result).check()
    elif name == "arange" and BATCH in meanings_of(result.loose.shape[0]):
        result.role = _Role("counts", run.place, name)


def _meant(sizes: Sequence[Size]) -> Sequence[Factor] | None:
    """Of sizes that fit one another, the factors of one that has a meaning."""
    return next((factors_of(size) for size in sizes if meanings_of(size) - {None}), None)


class _Role(NamedTuple):
    """What a Variable is, which only a later op can show to be a fault."""

    kind: str
    place: Place
    name: str
    error: MismatchError | None = None


class _Op:
    def __init__(
        self,
        run: Execution,
        name: str,
        operands: list[Tensor],
        positional: Sequence[Any],
        options: Mapping[str, Any],
        result: Tensor,
    ) -> None:
        self.run, self.name, self.operands, self.result = run, name, operands, result
        self.positional, self.options = positional, options
        self.shape: Shape = operands[0].spec.shape

    def check(self) -> None:
        name, role = self.name, self.operands[0].role
        reads_axes = name.startswith(("Conv", "conv", *_SEQUENCE_LAYERS))
        reads_axes |= len(self.shape) > 2 and name.startswith(_LAYERS_OF_FEATURES)
        if reads_axes and role is not None and role.error is not None:
            self._report(role.error, role)
        if name == "reshape":
            self._reshape(unpacked(self.positional[1:]))
        elif name in _STATISTICS:
            self._statistic()
        elif name in _SOFTMAXES or name in _ALONG:
            self._along_an_axis()
        elif name in _ARITHMETIC:
            self._arithmetic()
        elif name == "indexing":
            self._indexing(self.positional[1])
        elif name in ("concat", "stack"):
            self._joining()
        elif name == "tile":
            self._tiling()
        elif name == "pad":
            self._mark_padding()
        elif name == "matmul":
            self._product()
        elif name.startswith(_SEQUENCE_LAYERS) and not name.endswith("Cell"):
            self._sequence()
        elif name == "scaled_dot_product_attention":
            self._attention()
        elif name in ("Embedding", "embedding"):
            self._positions()
        if self.result.role is None:
            self._pass_on_role()

    def _report(self, error: MismatchError, role: _Role | None = None) -> None:
        run, place = self.run, self.run.place
        run.place = place if role is None else role.place
        if not flow.is_doubtful(run):
            subject = self.name if role is None else role.name
            reports.report_silent(run, reports.describe(run, error, subject, self.operands))
        if error.code == "shape":  # What follows from it is no fault of its own.
            run.findings.blamed.add(self.result)
        run.place = place

    def _seldom_meant(self, detail: str, role: _Role | None = None) -> None:
        # A training script may well mix its samples, as when it standardises advantages.
        callees = [frame.callee for frame in self.run.stack]
        if any(
            type(x) is Instance or (type(x) is Function and x.name == "forward") for x in callees
        ):
            self._report(AxisError(detail + _ON_PURPOSE), role)

    def _set_factors(self, groups: Sequence[Sequence[Factor] | None]) -> None:
        sizes = [
            _with_factors(size, group, self.run.place) if group and isinstance(size, int) else size
            for size, group in zip(self.result.loose.shape, groups, strict=True)
        ]
        self.result.loose = self.result.loose.with_shape(sizes)

    def _reshape(self, asked: Sequence[Any]) -> None:
        new = self.result.loose.shape
        groups, error = meanings.regrouped(self.shape, new, asked)
        if isinstance(error, AxisError):
            self._seldom_meant(error.detail)
        elif error is not None and self._meanings(range(len(self.shape))) - {None}:
            self._report(error)
        elif error is not None:  # Bare numbers may be cut up in any way, unless a layer reads them.
            self.result.role = _Role("scrambled", self.run.place, self.name, error)
        for group in groups[2:] if groups and len(new) == 4 else ():
            kinds = [factor.meaning for factor in group]
            if kinds in ([FEATURE, HEIGHT], [FEATURE, WIDTH]):
                self._seldom_meant(
                    f"lays copies of the {kinds[1]} side by side, and does not interleave them; "
                    f"to enlarge a picture, put the {kinds[1]} before the factor"
                )
        self._set_factors(groups or [[Factor(size, object())] for size in new])

    def _axes(self, default: object) -> list[int]:
        axis = self.options.get("axis", default)
        listed = range(len(self.shape)) if axis is None else unpacked([axis])
        return [x % len(self.shape) for x in listed if isinstance(x, int) and self.shape]

    def _meanings(self, axes: Sequence[int]) -> set[str | None]:
        return {meaning for axis in axes for meaning in meanings_of(self.shape[axis])}

    def _statistic(self) -> None:
        axes = self._axes(None)
        over = self._meanings(axes)
        if self.name == "sum" and "axis" not in self.options:
            return  # A count of tokens, by which each sample's loss is divided.
        if BATCH in over:
            self.result.role = _Role(BATCH, self.run.place, self.name)
        elif over == {TIME} and self.name in ("mean", "var", "std", "norm"):
            is_a_norm = meanings_of(self.shape[-1]) == {FEATURE} and self.options.get("keepdims")
            self.result.role = _Role(TIME, self.run.place, self.name) if is_a_norm else None

    def _along_an_axis(self) -> None:
        axes = self._axes(_ALONG.get(self.name, self.options.get("layer_axis", -1)))
        over, rank = self._meanings(axes), len(self.shape)
        if BATCH in over and (over == {BATCH} or len(axes) > 1 or self.name in _SOFTMAXES):
            self._seldom_meant(f"works along the batch of {self.operands[0].spec}, so samples mix")
        elif self.name == "roll" and over == {TIME}:
            self._seldom_meant("brings the last steps round to the first; pad to shift them")
        elif self.name in _SOFTMAXES and len(axes) == 1 and rank > 1:
            last = [meanings_of(size) for size in self.shape[-2:]]
            is_picture = rank == 4 and last == [{HEIGHT}, {WIDTH}]
            if is_picture and axes[0] > 1 and meanings_of(self.shape[1]) == {FEATURE}:
                self._seldom_meant(f"works along the {over.pop()}; the classes are on axis=1")
            elif axes[0] == rank - 2 and not any(FEATURE in one for one in last):
                self.result.role = _Role("queries", self.run.place, self.name)

    def _arithmetic(self) -> None:
        shape = self.result.loose.shape
        columns = [
            [x.spec.shape[axis] for x in self.operands if len(x.spec.shape) >= -axis]
            for axis in range(-len(shape), 0)
        ]
        for sizes in columns:
            kinds = {x.pop() for x in map(meanings_of, sizes) if len(x) == 1}
            if BATCH in kinds and (other := kinds & {*POSITIONS}):
                self._seldom_meant(
                    f"pairs the batch of one operand with the {other.pop()} of another"
                )
        self._set_factors([*map(_meant, columns)])
        kept = {meaning for size in self.result.loose.shape for meaning in meanings_of(size)}
        for role in (x.role for x in self.operands if x.role is not None):
            is_a_norm = role.kind == TIME and self.name != "add"  # What is added is context.
            if (role.kind == BATCH or is_a_norm) and role.kind in kept:
                back = "sample" if role.kind == BATCH else "step"
                self._seldom_meant(
                    f"is taken over the {role.kind}, and flows back into each {back}", role
                )
            elif role.kind == "rows" and self.name == "add":
                self._seldom_meant("counts positions along the batch, and not along time", role)
        masks = [x.spec.shape for x in self.operands if x.loose.dtype == "bool_"]
        are_scores = [meanings_of(size) for size in self.result.loose.shape[-2:]] == [{TIME}] * 2
        values = (*self.positional, *self.options.values())
        zeroes = any(isinstance(x, int | float) and x == 0 for x in values)  # After the softmax.
        if self.name in ("masked_fill", "where") and masks and are_scores and not zeroes:
            self._padding_mask(masks[0])
        elif self.name == "add" and are_scores and self.shape == self.result.loose.shape:
            bias = self.operands[-1].spec.shape
            self._padding_mask(bias if len(bias) == 4 and bias[1] == 1 else ())

    def _padding_mask(self, mask: Shape) -> None:
        if len(mask) > 2 and mask[-1] == 1 and mask[-2] != 1 and mask[0] != 1:
            self._seldom_meant(
                "has a padding mask along the queries; padding hides keys, on the last axis"
            )

    def _indexing(self, key: Sequence[Any]) -> None:
        """A slice leaves an axis its meaning."""
        new = self.result.loose.shape
        if len(new) != len(self.shape) or not all(type(x) is slice or x is ... for x in key):
            return
        groups: list[Sequence[Factor] | None] = []
        for size, old in zip(new, self.shape, strict=True):
            factors = factors_of(old)
            is_cut = size is not old and len(factors) == 1
            groups.append([factors[0]._replace(size=size)] if is_cut else None)
        self._set_factors(groups)
        stops = (x.stop for x in key if type(x) is slice and isinstance(x.stop, int | Polynomial))
        has_batch = BATCH in self._meanings(range(len(new)))
        if not has_batch and len(new) > 1 and any(meanings_of(x) == {BATCH} for x in stops):
            self.result.role = _Role("rows", self.run.place, self.name)

    def _joining(self) -> None:
        new, shapes = self.result.loose.shape, [x.spec.shape for x in self.operands]
        axis = self.options.get("axis", 0)
        if not isinstance(axis, int):
            return
        axis %= len(new)
        groups = [_meant(sizes) for sizes in zip(*shapes, strict=True)]
        if self.name == "stack":
            groups.insert(axis, None)
        else:
            groups[axis] = self._copies_of_the_batch(self.shape[axis], new[axis])
        self._set_factors(groups)
        if self.name == "concat":
            self._mark_padding()

    def _tiling(self) -> None:
        new = self.result.loose.shape
        if len(new) == len(self.shape):
            self._set_factors([*map(self._copies_of_the_batch, self.shape, new)])

    def _copies_of_the_batch(self, old: Size, new: Size) -> Sequence[Factor] | None:
        """Whole batches, one after another."""
        if not isinstance(old, int) or not isinstance(new, int) or BATCH not in meanings_of(old):
            return None
        copies, rest = divmod(int(new), int(old))
        return None if rest or copies < 2 else [Factor(copies, object()), *factors_of(old)]

    def _mark_padding(self) -> None:
        shapes = [x.spec.shape for x in self.operands]
        self._set_factors(
            [
                [factors_of(size)[0]._replace(is_padded=True)]
                if len(factors_of(size)) == 1
                and any(x[axis] + 1 == size for x in shapes if len(x) > axis)
                else None
                for axis, size in enumerate(self.result.loose.shape)
            ]
        )

    def _product(self) -> None:
        role = self.operands[0].role
        if role is not None and role.kind == "queries":
            self._seldom_meant(
                "works along the queries, but the product sums over the keys; use axis=-1", role
            )

    def _sequence(self) -> None:
        if len(self.shape) == 3 and meanings_of(self.shape[1]) == {BATCH}:
            given = self.operands[0].spec
            detail = f"takes (batch, time, features), but the batch of {given} is its axis 1"
            if self.shape[0] == 1:  # The samples are one sequence, which may be meant.
                self._seldom_meant(detail)
            elif BATCH not in meanings_of(self.shape[0]):
                self._report(ShapeError(f"{detail}; leave out the swap, or use .swapaxes(0, 1)"))

    def _attention(self) -> None:
        kinds = [meanings_of(size) for size in self.shape]
        if kinds[-2] == {BATCH} and len(kinds) > 2:
            self._seldom_meant(f"attends along the batch of {self.operands[0].spec}")
        elif kinds[-2] == {FEATURE} and {TIME} in kinds[:-2]:
            self._seldom_meant(
                f"attends along the heads of {self.operands[0].spec}; use .swapaxes(1, 2)"
            )
        if len(self.operands) > 3:
            self._padding_mask(self.operands[3].spec.shape)

    def _positions(self) -> None:
        role = self.operands[0].role
        if (
            role is not None
            and role.kind == "counts"
            and BATCH in self._meanings(range(len(self.shape)))
        ):
            self._seldom_meant("counts positions along the batch, and not along time", role)

    def _pass_on_role(self) -> None:
        shape = self.result.loose.shape
        kept = {meaning for size in shape for meaning in meanings_of(size)}
        for x in self.operands:
            if x.role is None or x.role.kind in kept:
                continue
            if x.role.kind == "rows" and self.name in ("concat", "matmul"):
                continue  # It was a cache with a row for each sample, and no table of positions.
            if x.role.kind == TIME and self.name in ("Linear", "linear", "matmul", "sigmoid"):
                continue  # It is made into a gate, as in squeeze-and-excitation.
            keeps_order = self.name in _ARITHMETIC or self.name.lower() in ("dropout", "astype")
            if x.role.kind not in ("queries", "scrambled") or (
                keeps_order and x.spec.shape == shape
            ):
                self.result.role = x.role
