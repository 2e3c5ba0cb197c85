"""The cases of a call: which layouts its tensors get, and which meshes it or a model runs on."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from functools import cache
from itertools import chain, combinations, product, zip_longest
from typing import TypeAlias

from sbpcheck.oracle.calls.signature import DATABASE, LIBRARY, Signature
from sbpcheck.oracle.cases.call import CallCase
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.tensors.dtypes import from_numpy_name, kind_of
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import Shape, TensorType
from sbpcheck.suites.axes import Draw, Level, layouts

MOST_ON_A_MESH = 64
_Combination: TypeAlias = tuple[str, ...]  # a layout for each tensor

# A sample with a new form of an argument gets plain combinations on mesh 2, and drawn ones. One
# with just a new pair of forms gets the drawn ones. These are their numbers, by mesh.
_PLAIN = 12
_DRAWN = {"2": 1, "3": 1}
_DRAWN_FOR_THE_FIRST = {"2": 2, "3": 2, "2x2": 2}
_DRAWN_AT_THE_FULL_LEVEL = {"2": 8, "3": 4, "2x2": 4}
_SMALL = 2000  # elements
_MODELS_FOR_ONE_IN_SMOKE = 16


def cases_of(signatures: Sequence[Signature], level: Level, rule: str) -> Iterator[Case]:
    """`signatures` are all of one name: a user's check, a model, or the samples of one op."""
    if (called := signatures[0].call).suite == LIBRARY:
        listed = level > Level.SMOKE or Draw(str(called)).one_in(_MODELS_FOR_ONE_IN_SMOKE)
        return iter([parse_id(f"{called}/mesh=tp:2")] * listed)
    if signatures[0].model:
        return iter([parse_id(f"{called}/{signatures[0].model}")])
    if called.suite == DATABASE:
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
    for sample in (sample for sample in samples if not sample.unsupported):
        by_form[sample.form].append(sample)
    # One case for each reason says why some samples are left out.
    reasons = {sample.unsupported: sample for sample in reversed(samples) if sample.unsupported}
    yield from (_case(sample, line, ()) for sample in reasons.values())
    forms = [sorted(alike, key=_dullness) for alike in by_form.values()]
    forms.sort(key=lambda alike: _dullness(alike[0]))
    keys = {word.partition("=")[0] for form in by_form for word in form.split()}
    met: set[object] = set()
    for number, (best, *others) in enumerate(forms[:1] if level == Level.SMOKE else forms):
        words = _words(best.form, keys)
        is_new, pairs_anew = not met >= words, not met >= set(combinations(sorted(words), 2))
        met |= {*words, *combinations(sorted(words), 2)}
        if is_new or not number:
            options = _options(best, line, rule)
            plain = _first(_PLAIN, chain(_alike(options), _one_at_a_time(options)))
            plain = plain[: 2 if level == Level.SMOKE else None] or [tuple(map(_whole, options))]
            yield from (_case(best, line, combination) for combination in plain)
        if level >= Level.STANDARD and (is_new or pairs_anew or not number):
            yield from _drawn_cases(best, _DRAWN if number else _DRAWN_FOR_THE_FIRST, rule)
            for second in others[: 0 if number else 2]:
                yield from _drawn_cases(second, _DRAWN, rule)
    for sample in (x for alike in forms for x in alike) if level == Level.FULL else ():
        yield from _drawn_cases(sample, _DRAWN_AT_THE_FULL_LEVEL, rule)


def _words(form: str, keys: Set[str]) -> set[str]:
    """To leave an argument out is a form of it too."""
    words = set(form.split())
    return words | (keys - {word.partition("=")[0] for word in words})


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
    return [_layouts_of(x.dtype, x.shape, mesh, rule) for x in signature.tensors]


@cache
def _layouts_of(dtype: str, shape: Shape, mesh: Mesh, rule: str) -> list[str]:
    texts = layouts("x".join(map(str, mesh.shape)), len(shape))
    typed = (TensorType(from_numpy_name(dtype), shape, mesh, Layout.parse(x)) for x in texts)
    return [str(each.layout) for each in typed if _is_possible(each, rule)]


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
    for number in range(8 * min(MOST_ON_A_MESH, math.prod(map(len, options)))):
        yield tuple(Draw(f"{key}/{number}/{n}").pick(own) for n, own in enumerate(options))


def _in_stable_order(each: Iterable[_Combination], key: str) -> list[_Combination]:
    return sorted(each, key=lambda x: Draw(f"{key}/{x}").pick(range(2**32)))


def _first(count: int, each: Iterable[_Combination]) -> list[_Combination]:
    """Different ones."""
    found: dict[_Combination, None] = {}
    for combination in each:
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
