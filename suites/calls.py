"""The cases of a call: which layouts its tensors get, on which meshes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, product, zip_longest
from typing import TypeAlias

from sbpcheck.oracle.calls.signature import DATABASE, Signature
from sbpcheck.oracle.cases.call import CallCase
from sbpcheck.oracle.tensors.dtypes import from_numpy_name, kind_of
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import TensorType
from sbpcheck.suites.axes import Draw, Level, layouts

MOST_ON_A_MESH = 64
_Combination: TypeAlias = tuple[str, ...]  # a layout for each tensor

# For a form's best sample: how many plain combinations on mesh 2, and how many drawn on each mesh.
_PLAIN = 16
_DRAWN = {"2": 1, "3": 1, "2x2": 1}
_DRAWN_FOR_A_SECOND_SAMPLE = {"2": 1, "3": 1}
_DRAWN_AT_THE_FULL_LEVEL = {"2": 8, "3": 4, "2x2": 4}
_SMALL = 2000  # elements


def cases_of(signatures: Sequence[Signature], level: Level, rule: str) -> Iterator[CallCase]:
    """`signatures` are all of one name: a user's check, or the samples of one op."""
    if signatures[0].call.suite == DATABASE:
        return iter(dict.fromkeys(_of_op(signatures, level, rule)))
    return _of_check(signatures[0], rule)


def _of_check(signature: Signature, rule: str) -> Iterator[CallCase]:
    for mesh in map(Mesh.parse, signature.meshes):
        options = _options(signature, mesh)
        if signature.layouts:
            chosen = [x for x in signature.layouts if len(Layout.parse(x[0])) == mesh.ndim]
        elif math.prod(map(len, options)) <= MOST_ON_A_MESH:
            chosen = list(product(*options))
        else:
            chosen = _cover(_options(signature, mesh, rule), f"cover/{mesh}")
        yield from (_case(signature, mesh, combination) for combination in chosen)


def _cover(options: Sequence[Sequence[str]], key: str) -> list[_Combination]:
    """Tensors that are all laid out alike, one at a time, and at random, in turns."""
    if math.prod(map(len, options)) <= MOST_ON_A_MESH:
        return list(product(*options))
    whole, drawn = [tuple(map(_whole, options))], _drawn(options, key)
    kinds = [_in_stable_order(x(options), key) for x in (_alike, _one_at_a_time)]
    turns = chain.from_iterable(zip_longest(*kinds, drawn))
    return _first(MOST_ON_A_MESH, chain(whole, filter(None, turns)))


def _of_op(samples: Sequence[Signature], level: Level, rule: str) -> Iterator[CallCase]:
    by_form, line = defaultdict(list), Mesh.parse(2)
    for sample in samples:
        by_form[sample.form].append(sample)
    if usable := [x for x in by_form.values() if x[0].tensors]:
        forms = [sorted(alike, key=_dullness) for alike in usable]
    else:  # One case says why.
        yield _case(samples[0], line, ())
        return
    forms.sort(key=lambda alike: _dullness(alike[0]))
    for best, *others in forms[:1] if level == Level.SMOKE else forms:
        options = _options(best, line, rule)
        plain = _first(_PLAIN, chain(_alike(options), _one_at_a_time(options)))
        plain = plain or [tuple(map(_whole, options))]
        yield from (_case(best, line, x) for x in plain[: 2 if level == Level.SMOKE else None])
        if level >= Level.STANDARD:
            yield from _drawn_cases(best, _DRAWN, rule)
            for second in others[:1]:
                yield from _drawn_cases(second, _DRAWN_FOR_A_SECOND_SAMPLE, rule)
    for sample in (x for alike in forms for x in alike) if level == Level.FULL else ():
        yield from _drawn_cases(sample, _DRAWN_AT_THE_FULL_LEVEL, rule)


def _dullness(sample: Signature) -> tuple[bool, int, int]:
    """A small sample with many dimensions to split shows most."""
    elements = sum(math.prod(x.shape) for x in sample.tensors)
    splittable = sum(min(sum(length > 1 for length in x.shape), 3) for x in sample.tensors)
    return elements > _SMALL, -splittable, sum(len(x.shape) for x in sample.tensors)


def _drawn_cases(sample: Signature, counts: dict[str, int], rule: str) -> Iterator[CallCase]:
    for text, count in counts.items():
        options = _options(sample, mesh := Mesh.parse(text), rule)
        drawn = _drawn(options, f"{sample.call}/{sample.call.sample}/{mesh}")
        sharded = (x for x in drawn if x != tuple(map(_whole, options)))
        yield from (_case(sample, mesh, combination) for combination in _first(count, sharded))


def _options(signature: Signature, mesh: Mesh, rule: str = "") -> list[list[str]]:
    """For each tensor, its layouts over S, B and P. With a rule, those that it can cut."""
    options = []
    for x in signature.tensors:
        dtype = from_numpy_name(x.dtype)
        texts = layouts("x".join(map(str, mesh.shape)), len(x.shape))
        typed = (TensorType(dtype, x.shape, mesh, Layout.parse(text)) for text in texts)
        options.append([str(each.layout) for each in typed if _is_possible(each, rule)])
    return options


def _is_possible(x: TensorType, rule: str) -> bool:
    if x.kind == "bool" and x.known_layout.partial_axes():
        return False
    return rule != "even" or not any(n % x.parts(dim) for dim, n in enumerate(x.shape))


def _whole(own: Sequence[str]) -> str:
    return next(layout for layout in own if set(layout) <= {"B", ","})


def _alike(options: Sequence[Sequence[str]]) -> Iterator[_Combination]:
    """Each layout, on every tensor that can have it."""
    whole = _whole(options[0])
    for layout in dict.fromkeys(chain.from_iterable(options)):
        if layout != whole:
            yield tuple(layout if layout in own else whole for own in options)


def _one_at_a_time(options: Sequence[Sequence[str]]) -> Iterator[_Combination]:
    """Partials first, as they most often meet a rule that was not written for them."""
    whole = [_whole(own) for own in options]
    choices = [(n, layout) for n, own in enumerate(options) for layout in own if layout != whole[n]]
    for n, layout in sorted(choices, key=lambda choice: choice[1]):
        yield (*whole[:n], layout, *whole[n + 1 :])


def _drawn(options: Sequence[Sequence[str]], key: str) -> Iterator[_Combination]:
    for number in range(8 * MOST_ON_A_MESH):
        yield tuple(Draw(f"{key}/{number}/{n}").pick(own) for n, own in enumerate(options))


def _in_stable_order(combinations: Iterable[_Combination], key: str) -> list[_Combination]:
    return sorted(combinations, key=lambda x: Draw(f"{key}/{x}").pick(range(2**32)))


def _first(count: int, combinations: Iterable[_Combination]) -> list[_Combination]:
    """Different ones."""
    found: dict[_Combination, None] = {}
    for combination in combinations:
        found[combination] = None
        if len(found) == count:
            break
    return list(found)


def _case(signature: Signature, mesh: Mesh, combination: _Combination) -> CallCase:
    inputs = tuple(
        TensorType(from_numpy_name(x.dtype), x.shape, mesh, Layout.parse(layout))
        for x, layout in zip(signature.tensors, combination, strict=True)
    )
    grad = signature.grad and any(kind_of(x.dtype) == "float" for x in inputs)
    out = tuple(map(Layout.parse, signature.out))
    return CallCase(signature.call, mesh, inputs, grad, out, modes=signature.modes)
