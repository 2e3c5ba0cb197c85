"""Holding what the ranks say of one tensor to its reference."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sbpcheck.oracle.errors import (
    InputError,
)
from sbpcheck.oracle.judge.comparing import Comparison, Redraw, compare
from sbpcheck.oracle.judge.differences import Source, describe_difference
from sbpcheck.oracle.judge.excerpts import Excerpt, excerpt_of
from sbpcheck.oracle.judge.reference import Reference
from sbpcheck.oracle.judge.verdict import Status, Subject, Verdict
from sbpcheck.oracle.tensors.dtypes import Array, dtype_name
from sbpcheck.oracle.tensors.layout import PAVG, P
from sbpcheck.oracle.tensors.sharding import misfits, reduced_groups, unequal_replicas
from sbpcheck.oracle.tensors.splits import regions, window
from sbpcheck.oracle.tensors.tensor import Sharded, TensorType, shape_name


@dataclass(frozen=True, eq=False)
class Claim:
    """What one rank says a tensor is, and its raw shard if it is on that tensor's mesh."""

    type: TensorType
    shard: Array | None
    indirect: bool = False
    device: str = ""  # where the shard is, if its adapter says
    own_device: str = ""  # the one that the rank was given


# By rank, for every rank of the world.
Claims = dict[int, Claim]
# By name, the tensors that are read at one point of a case, such as after a step of training.
Record = Mapping[str, Claims]


def random_form_faults(name: str, want: TensorType, claims: Claims, rule: str) -> Iterator[Verdict]:
    """Faults that keep random shards from being any one global tensor."""
    yield from form_faults("result", name, want, claims, rule)
    for problem in unequal_replicas(got := joined(claims, want)):
        yield wrong_tensor("result", "replicas", f"in {name} ({got.type.layout}), {problem}")


def faults_of(
    role: str,
    name: str,
    want: Reference,
    claims: Claims,
    sources: Sequence[Source],
    rule: str,
    redraw: Redraw | None = None,
) -> Iterator[Verdict]:
    """Faults in one tensor that may be in any valid form of its right value; or else a pass.

    With no `redraw`, its noise is one rounding.
    """
    yield from form_faults(role, name, want.type, claims, rule)
    got = joined(claims, want.type)
    shares = got.type.known_layout.parts(got.type.mesh, P, PAVG)
    if want.type.layout is None and shares.bit_count() > 1:
        # The backend chose summands, and may have made them by a division that rounds.
        want = want.divided_among(shares)
    held, groups = regions(got.type, rule), sorted(reduced_groups(got), key=lambda x: min(x[0]))
    compared = compare(
        want, [(held[ranks[0]], value) for ranks, value in groups], redraw or (lambda _: want)
    )
    if compared.is_wrong:
        yield wrong_values(role, name, got, groups, compared, sources, rule)
    for problem in unequal_replicas(got):
        yield wrong_tensor(role, "replicas", f"in {name} ({got.type.layout}), {problem}")
    if compared.tells:
        yield Verdict(Status.PASS, basis=compared.basis)
        return
    reason = (
        f"in {dtype_name(got.type.dtype)}, {name} overflows, or is so close to its rounding noise "
        "that zeros or half of it would pass too; use a wider dtype, other data or another seed="
    )
    yield Verdict(Status.NOT_RUN, reason, symptom="no power", basis=compared.basis)


def wrong_values(
    role: str,
    name: str,
    got: Sharded,
    groups: Sequence[tuple[Sequence[int], Array]],
    compared: Comparison,
    sources: Sequence[Source],
    rule: str,
) -> Verdict:
    """Told through the first of `groups`, the ranks with their reduced value, that is wrong."""
    first = next(n for n, mask in enumerate(compared.rejected) if mask.any())
    reason, *details = describe_difference(
        name,
        got,
        *groups[first],
        compared.want,
        compared.rejected[first],
        sources=sources,
        rule=rule,
    )
    excerpt = _excerpt(name, got, [ranks for ranks, _ in groups], compared, rule)
    fault = wrong_tensor(role, "values", reason, *details, excerpt=excerpt)
    return replace(fault, basis=compared.basis)


def _excerpt(
    name: str, got: Sharded, groups: Sequence[Sequence[int]], compared: Comparison, rule: str
) -> Excerpt:
    held, wants, masks = regions(got.type, rule), dict[int, Array](), dict[int, Array]()
    for ranks, rejected in zip(groups, compared.rejected, strict=True):
        right = window(compared.want.value, held[ranks[0]])
        wants |= dict.fromkeys(ranks, right)
        masks |= dict.fromkeys(ranks, np.broadcast_to(rejected, right.shape))
    return excerpt_of(name, got, wants, masks, rule)


def form_faults(
    role: str, name: str, want: TensorType, claims: Claims, rule: str
) -> Iterator[Verdict]:
    """Faults in everything but the numbers: mesh, dtype, shape and layout, global and local."""
    first = want.mesh.ranks[0]
    for rank in sorted(want.mesh.ranks):
        got, device, own = claims[rank].type, claims[rank].device, claims[rank].own_device
        if device and device != own:
            yield wrong_tensor(role, "device", f"on rank {rank}, {name} is on {device}, want {own}")
        if got == claims[first].type == want:
            continue
        layout = None if claims[rank].indirect else want.layout
        for aspect, seen, wanted in (
            ("mesh", str(got.mesh), str(want.mesh)),
            ("dtype", dtype_name(got.dtype), dtype_name(want.dtype)),
            ("shape", shape_name(got.shape), shape_name(want.shape)),
            ("layout", got.layout, layout or got.layout),
        ):
            if seen != wanted:
                reason = f"on rank {rank}, {name} has {aspect} {seen}, want {wanted}"
                yield wrong_tensor(role, aspect, reason)
        if got.layout != claims[first].type.layout:
            yield wrong_tensor(
                role,
                "layout",
                f"{name} has layout {got.layout} on rank {rank}, "
                f"but {claims[first].type.layout} on rank {first}",
            )

    whole = joined(claims, want)
    try:
        regions(want.laid_out(whole.type.known_layout), rule)
    except InputError as error:
        cause = error.cause
        yield wrong_tensor(
            role, "layout", f"on rank {first}, {name} is in no valid layout: {cause}"
        )
    for problem in misfits(whole, rule):
        yield wrong_tensor(role, "shards", f"in {name}, {problem}")


def joined(claims: Claims, want: TensorType) -> Sharded:
    shards = {rank: claims[rank].shard for rank in want.mesh.ranks}
    held = {rank: shard for rank, shard in shards.items() if shard is not None}
    return Sharded(claims[want.mesh.ranks[0]].type, held)


def about(
    name: str, claims: Claims, want: TensorType, checks: Iterable[Verdict]
) -> Iterator[Verdict]:
    """The checks of one tensor, with that as the subject of each that fails."""
    for check in checks:
        wrong = check.status == Status.WRONG
        yield replace(check, subject=Subject(name, joined(claims, want))) if wrong else check


def wrong_tensor(
    role: str, aspect: str, reason: str, *details: str, excerpt: Excerpt | None = None
) -> Verdict:
    """`role` is what the tensor is to the case, such as "result" or "gradient"."""
    return Verdict(
        Status.WRONG, reason, details, f"{role} {aspect}", aspect, excerpt=excerpt, basis="exact"
    )


def wrong(symptom: str, reason: str) -> Verdict:
    return Verdict(Status.WRONG, reason, symptom=symptom, basis="exact")
