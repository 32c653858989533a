"""Calls of einops on Variables. Its own types say that a result has the shape of the input."""

from typing import Any

from mypy import nodes
from mypy.plugin import FunctionContext
from mypy.types import Type

from typedgrad.mypy.checks import calls
from typedgrad.mypy.source.call_site import Site
from typedgrad.mypy.translation import walk
from typedgrad.rules import einops as rules
from typedgrad.rules.errors import MismatchError, Undecided
from typedgrad.rules.joins import BARE, OPAQUE
from typedgrad.rules.rank_search import run_rule
from typedgrad.rules.sizes import UNKNOWN

CHECKED = {f"einops.einops.{name}": name for name in rules.RULES}
UNCHECKED = ("einops.packing.pack", "einops.packing.unpack")


def without_sizes(ctx: FunctionContext) -> Type:
    result = ctx.default_return_type
    return calls.forgotten(Site(ctx), result) if walk.mentions_variable(result) else result


def call(ctx: FunctionContext, name: str) -> Type:
    given = [one for t in ctx.arg_types[0] for one in walk.alternatives(t)]
    if not given or not all(map(walk.mentions_variable, given)):
        return without_sizes(ctx)  # NumPy's arrays, or another library's.
    return Site(ctx).run(lambda site: _checked(site, ctx, name))


def _checked(site: Site, ctx: FunctionContext, name: str) -> Type:
    if site.reads_rebound_name():
        return site.types.write(BARE)
    try:
        answer = run_rule(rules.RULES[name], *_arguments(site, ctx, name))
    except MismatchError as error:
        site.report(error, name)
        answer = BARE
    except (Undecided, LookupError):
        kept = site.types.variable(ctx.arg_types[0][0]) if name in rules.KEEP_DTYPE else BARE
        answer = kept._replace(shape=BARE.shape)
    return site.types.write(answer)


def _arguments(site: Site, ctx: FunctionContext, name: str) -> tuple[tuple[Any, ...], Any]:
    """Those that the rule takes by position, and the lengths of axes."""
    positional, lengths = [], {}
    for parameter, declared in enumerate(ctx.callee_arg_names):
        given = ctx.arg_types, ctx.args, ctx.arg_kinds, ctx.arg_names
        for t, expression, kind, keyword in zip(*(x[parameter] for x in given), strict=True):
            if kind in (nodes.ARG_STAR, nodes.ARG_STAR2):
                raise Undecided
            value = site.types.value(site.exact(t, expression))
            if keyword not in (None, declared) or declared == "axes_lengths":
                lengths[keyword] = UNKNOWN if value is OPAQUE else value
            else:
                is_operand = name == "einsum" and parameter < len(ctx.args) - 1
                positional.append(BARE if value is OPAQUE and is_operand else value)
    return tuple(positional), lengths
