"""Realistic faults to plant in `sim`, each of which shows only under some condition.

A fault is called in the place of its op, with `run` for the sound ops. It returns None where it
does not apply.
"""

from collections import namedtuple
from dataclasses import replace

import numpy as np

from sbpcheck.backends import Sim
from sbpcheck.oracle import Layout, Mesh, Sharded, Split, TensorType, assemble
from sbpcheck.oracle.tensors.dtypes import parse_dtype
from sbpcheck.oracle.tensors.layout import PAVG, PMAX, PMIN, B, P
from sbpcheck.oracle.tensors.splits import regions

Fault = namedtuple("Fault", "op cases function")  # `op` may be a primitive
FAULTS = {}


class Planted(Sim):
    def __init__(self, name):
        super().__init__()
        self.op, _, self.fault = FAULTS[name]
        self.memory, self.placed, self.busy = {}, [], False

    def place(self, tensor):
        self.placed.append(tensor)
        return tensor

    def apply(self, op, *operands, **arguments):
        if op != self.op or self.busy:
            return super().apply(op, *operands, **arguments)
        self.busy = True
        try:
            with np.errstate(all="ignore"):
                spoilt = self.fault(self, *operands, **arguments)
            return spoilt or super().apply(op, *operands, **arguments)
        finally:
            self.busy = False

    __call__ = apply


def fault(op, cases=None):
    """`cases` is a glob that spares the test a long search. By default it is all with `op`."""

    def register(function):
        FAULTS[function.__name__] = Fault(op, cases or f"*{op}/*", function)
        return function

    return register


def whole(x):
    return assemble([x.shards[rank] for rank in sorted(x.shards)], x.type.mesh, x.type.layout)


def replicated(array, like):
    array, mesh = np.asarray(array), like.type.mesh
    kind = TensorType(array.dtype, array.shape, mesh, Layout.broadcast(mesh))
    return Sharded(kind, {rank: array.copy() for rank in mesh.ranks})


def each(x, change):
    shards = {rank: np.asarray(change(shard)) for rank, shard in x.shards.items()}
    return Sharded(replace(x.type, dtype=next(iter(shards.values())).dtype), shards)


def relabelled(x, layout):
    return Sharded(replace(x.type, layout=Layout(layout)), x.shards)


def blocks(x, dim):
    """The ranges into which a dimension is cut."""
    found = {(r[dim].start, r[dim].stop) for r in regions(x.type, "balanced").values()}
    return [range(*ends) for ends in sorted(found)]


def pieces(x, dim):
    return [np.take(whole(x), list(block), dim) for block in blocks(x, dim)]


def split(x, dim):
    return x.type.ndim > 0 and x.type.layout.parts(x.type.mesh, Split(dim % x.type.ndim)) > 1


def has(x, entry):
    return x.type.layout.parts(x.type.mesh, entry) > 1


def one_split_axis(x, axis):
    return axis is not None and len(axis) == 1 and split(x, axis[0])


def recast(run, array, x, **target):
    return run("cast", replicated(array.astype(x.type.dtype), x), **target)


# A local index taken as global


@fault("gather_along")
def short_index_meets_local_rows(run, x, indices, axis, **_):
    if x.type.ndim == 2 and axis % 2 and split(x, 0) and split(indices, 0):
        own = zip(blocks(x, 0), blocks(indices, 0), strict=False)
        rows = [held.start + n for held, asked in own for n in range(len(asked))]
        if len(rows) == indices.type.shape[0] < x.type.shape[0]:
            moved = replicated(np.take(whole(x), rows, 0, mode="clip"), x)
            return run("gather_along", moved, indices, axis=axis, **_)
    return None


@fault("embedding")
def row_offsets_assume_equal_shards(run, table, indices, **_):
    rows = np.concatenate(
        [n * len(blocks(table, 0)[0]) + np.arange(len(b)) for n, b in enumerate(blocks(table, 0))]
    )
    moved = replicated(np.take(whole(table), rows, 0, mode="wrap"), table)
    return run("embedding", moved, indices, **_)


@fault("argmax")
def argmax_lacks_the_inner_axis_offset(run, x, axis=None, **_):
    if axis is not None and x.type.mesh.ndim == 2 and x.type.layout[1] == Split(axis % x.type.ndim):
        found = whole(run("argmax", x, axis=axis, **_))
        starts = np.array([block.start for block in blocks(x, axis) if block])
        return replicated(found - starts[np.searchsorted(starts, found, "right") - 1], x)
    return None


@fault("argmax")
def the_last_rank_wins_a_tie(run, x, axis=None, keepdims=0, **_):
    if axis is not None and split(x, axis):
        order = np.concatenate([np.array(block, int) for block in reversed(blocks(x, axis))])
        moved = replicated(np.take(whole(x), order, axis), x)
        return replicated(order[whole(run("argmax", moved, axis=axis, keepdims=keepdims))], x)
    return None


@fault("slice")
def the_step_restarts_on_each_shard(run, x, axis, start, size, step=1, **_):
    if step > 1 and start == 0 and split(x, axis):
        kept = [n for block in blocks(x, axis) for n in block[::step]][:size]
        return replicated(np.take(whole(x), kept, axis), x)
    return None


@fault("update_slice")
def a_traced_start_is_not_clamped(run, x, update, axis, start, traced=0, **_):
    outside = start + update.type.shape[axis] > x.type.shape[axis]
    return x if traced and outside and split(x, axis) else None


@fault("scatter_add")
def repeated_indices_overwrite(run, x, indices, updates, axis, **_):
    at = whole(indices)
    if split(indices, axis) and at.size and 0 <= at.min() <= at.max() < x.type.shape[axis]:
        total = whole(x).copy()
        where = tuple(at if d == axis % at.ndim else n for d, n in enumerate(np.indices(at.shape)))
        total[where] += whole(updates)
        return replicated(total, x)
    return None


@fault("nll", "cross_entropy/*")
def ignore_is_compared_with_local_classes(run, x, *others, ignore=-100, **_):
    if ignore >= 0 and x.type.ndim == 2 and split(x, 1):
        targets = whole(others[0])
        also = np.isin(targets, [block.start + ignore for block in blocks(x, 1)])
        changed = replicated(np.where(also, ignore, targets).astype(targets.dtype), x)
        return run("nll", x, changed, *others[1:], ignore=ignore, **_)
    return None


@fault("log_softmax", "cross_entropy/*")
def the_classes_are_reduced_over_one_mesh_axis(run, x, axis):
    if len(x.type.layout.axes(Split(axis % x.type.ndim))) == 2 and x.type.mesh.shape[0] > 1:
        halves = relabelled(x, [x.type.layout[0], B])
        parts = [np.take(whole(x), list(block), axis) for block in blocks(halves, axis) if block]
        done = [whole(run("log_softmax", replicated(part, x), axis=axis)) for part in parts]
        return replicated(np.concatenate(done, axis), x) if done else None
    return None


# A local denominator


@fault("mean")
def the_mean_of_unequal_means(run, x, axis=None, keepdims=0):
    if one_split_axis(x, axis) and all(blocks(x, axis[0])):
        means = [piece.mean(axis, keepdims=bool(keepdims)) for piece in pieces(x, axis[0])]
        return replicated(np.mean(means, 0).astype(x.type.dtype), x)
    return None


def mean_of_the_ranks_losses(run, x, targets, *weights, **arguments):
    rows = zip(pieces(x, 0), blocks(x, 0), strict=True)
    losses = [
        run("nll", replicated(own, x), replicated(whole(targets)[at], x), *weights, **arguments)
        for own, at in rows
    ]
    return replicated(np.mean([whole(loss) for loss in losses]).astype(x.type.dtype), x)


def evenly_by_batch(x, reduction):
    even = x.type.ndim == 2 and len(set(map(len, blocks(x, 0)))) == 1
    return reduction == "mean" and even and split(x, 0)


@fault("nll", "cross_entropy/*")
def each_rank_counts_its_own_targets(run, x, targets, *weights, reduction, **_):
    if evenly_by_batch(x, reduction) and not weights:
        return mean_of_the_ranks_losses(run, x, targets, reduction=reduction, **_)
    return None


@fault("nll")
def each_rank_sums_its_own_weights_on_a_grid(run, x, targets, *weights, reduction, **_):
    if evenly_by_batch(x, reduction) and weights and x.type.mesh.ndim == 2:
        return mean_of_the_ranks_losses(run, x, targets, *weights, reduction=reduction, **_)
    return None


@fault("nll", "cross_entropy/*")
def smoothing_counts_local_classes(run, x, *others, smoothing=0, **_):
    if smoothing and split(x, 0) and x.type.ndim == 2 and split(x, 1):
        return run("nll", x, *others, smoothing=smoothing * len(blocks(x, 1)), **_)
    return None


@fault("mse")
def mse_counts_the_outer_mesh_axis_only(run, x, target, reduction):
    if reduction == "mean" and x.type.mesh.ndim == 2 and isinstance(x.type.layout[1], Split):
        factor = x.type.dtype.type(x.type.mesh.shape[1])
        return each(run("mse", x, target, reduction=reduction), lambda shard: shard * factor)
    return None


@fault("batch_norm")
def batch_statistics_assume_equal_counts(run, x, *others, eps=1e-5):
    if not others and x.type.ndim == 2 and split(x, 0) and all(blocks(x, 0)):
        mean = np.mean([piece.mean(0) for piece in pieces(x, 0)], 0)
        variance = np.mean([((piece - mean) ** 2).mean(0) for piece in pieces(x, 0)], 0)
        return replicated(((whole(x) - mean) / np.sqrt(variance + eps)).astype(x.type.dtype), x)
    return None


@fault("layer_norm")
def only_the_last_dimension_is_gathered(run, x, *others, axis=-1, **_):
    if not others and axis == 0 and x.type.ndim > 1 and split(x, 0) and all(blocks(x, 0)):
        done = [whole(run("layer_norm", replicated(p, x), axis=0, **_)) for p in pieces(x, 0)]
        return replicated(np.concatenate(done), x)
    return None


@fault("softmax")
def the_largest_logit_is_not_taken_off(run, x, axis):
    if split(x, axis) and x.type.dtype == np.float32:
        powers = np.exp(whole(x))
        return replicated(powers / powers.sum(axis, keepdims=True), x)
    return None


# Summands taken as values


@fault("add")
def a_scalar_is_added_in_place_to_each_summand(run, x, *y, scalar=0, inplace=0, **_):
    if inplace and not y and has(x, P):
        return each(x, lambda shard: shard + x.type.dtype.type(scalar))
    return None


@fault("relu")
def relu_of_each_integer_summand(run, x, **_):
    if has(x, P) and x.type.kind == "int":
        return each(x, lambda shard: np.maximum(shard, 0))
    return None


@fault("astype")
def each_summand_is_truncated(run, x, dtype):
    if has(x, P) and not has(x, PAVG) and x.type.kind == "float" and dtype == np.int64:
        return each(x, lambda shard: shard.astype(dtype))
    return None


@fault("mul")
def a_negative_factor_keeps_a_maximum_pending(run, x, *y, scalar=1, **_):
    if not y and has(x, PMAX):
        return each(x, lambda shard: shard * x.type.dtype.type(scalar))
    return None


@fault("mul")
def summands_are_multiplied_pairwise_on_a_grid(run, x, y=None, **_):
    if y and x.type == y.type and x.type.mesh.ndim == 2 and has(x, P):
        return Sharded(x.type, {r: np.asarray(x.shards[r] * y.shards[r]) for r in x.shards})
    return None


@fault("bias_add")
def the_bias_joins_each_summand_of_the_inner_axis(run, x, bias, **_):
    if x.type.mesh.ndim == 2 and x.type.layout[1] == P and bias.type.layout[1] == B:
        factor = x.type.dtype.type(x.type.mesh.shape[1])
        return run("bias_add", x, replicated(whole(bias) * factor, x), **_)
    return None


@fault("clamp")
def a_pending_mean_is_clamped(run, x, low=None, high=None, **_):
    if has(x, PAVG):
        return each(x, lambda shard: np.clip(shard, low, high).astype(shard.dtype))
    return None


@fault("concat")
def a_replicated_part_joins_each_summand(run, x, *others, axis):
    if has(x, P) and all(y.type.layout == Layout.broadcast(x.type.mesh) for y in others):
        pending = [P if entry == P else B for entry in x.type.layout]
        return run("concat", x, *(relabelled(y, pending) for y in others), axis=axis)
    return None


# A reduction that is missing, doubled or of the wrong kind


@fault("cast")
def a_mean_divides_by_all_ranks(run, x, to, **_):
    if has(x, PAVG) and PAVG not in to and x.type.mesh.ndim == 2:
        share = x.type.layout.parts(x.type.mesh, PAVG) / x.type.mesh.size
        return recast(run, whole(x) * share, x, to=to, **_)
    return None


@fault("cast")
def bools_are_always_reduced_by_or(run, x, to, **_):
    if x.type.kind == "bool" and has(x, PMIN) and any(isinstance(e, Split) for e in to):
        layout = [PMAX if entry == PMIN else entry for entry in x.type.layout]
        return run("cast", relabelled(x, layout), to=to, **_)
    return None


@fault("cast")
def long_integers_are_reduced_as_doubles(run, x, to, **_):
    if x.type.dtype == np.int64 and has(x, P) and P not in to:
        return recast(run, whole(x).astype(np.float64), x, to=to, **_)
    return None


@fault("cast")
def doubles_are_reduced_as_singles_on_a_grid(run, x, to, **_):
    if x.type.dtype == np.float64 and has(x, P) and P not in to and x.type.mesh.ndim == 2:
        return recast(run, whole(x).astype(np.float32), x, to=to, **_)
    return None


@fault("cast")
def the_ring_skips_a_rank_if_their_number_is_odd(run, x, to, **_):
    if x.type.mesh.shape == (3,) and has(x, P) and isinstance(to[0], Split):
        last = x.type.mesh.ranks[-1]
        return run("cast", Sharded(x.type, {**x.shards, last: x.shards[last] * 0}), to=to, **_)
    return None


@fault("max")
def uneven_shards_are_padded_with_zeros(run, x, axis=None, **_):
    if one_split_axis(x, axis) and len(set(map(len, blocks(x, axis[0])))) > 1:
        right = whole(run("max", x, axis=axis, **_))
        return replicated(np.maximum(right, np.zeros_like(right)), x)
    return None


@fault("max")
def a_maximum_over_ranks_drops_nan(run, x, axis=None, keepdims=0):
    if one_split_axis(x, axis) and x.type.kind == "float" and all(blocks(x, axis[0])):
        own = [piece.max(axis, keepdims=bool(keepdims)) for piece in pieces(x, axis[0])]
        return replicated(np.fmax.reduce(own), x)
    return None


@fault("norm")
def the_norms_of_two_mesh_axes_are_added(run, x, axis=None, keepdims=0, ord=2):
    if axis is None and ord == 2 and x.type.ndim > 1 and split(x, 0) and split(x, 1):
        own = [run("norm", replicated(piece, x), keepdims=keepdims) for piece in pieces(x, 0)]
        return replicated(sum(map(whole, own)), x)
    return None


@fault("sum")
def replicas_are_summed_too(run, x, axis=None, **_):
    if axis is None and has(x, B) and split(x, 0):
        copies = x.type.layout.parts(x.type.mesh, B)
        return each(run("sum", x, **_), lambda shard: shard * shard.dtype.type(copies))
    return None


# An empty shard


@fault("min")
def an_empty_shard_offers_zero(run, x, axis=None, **_):
    if one_split_axis(x, axis) and not all(blocks(x, axis[0])):
        right = whole(run("min", x, axis=axis, **_))
        return replicated(np.minimum(right, np.zeros_like(right)), x)
    return None


@fault("all")
def an_empty_shard_is_not_all_true(run, x, axis=None, **_):
    if one_split_axis(x, axis) and not all(blocks(x, axis[0])):
        return replicated(np.zeros_like(whole(run("all", x, axis=axis, **_))), x)
    return None


@fault("matmul")
def an_empty_contraction_leaves_its_buffer_as_it_was(run, a, b):
    if split(a, -1) and not all(blocks(a, -1)):
        return replicated(whole(run("matmul", a, b)) + a.type.dtype.type(1), a)
    return None


# The shape of the mesh


@fault("cast")
def nested_shards_are_joined_in_column_order_if_the_mesh_is_not_square(run, x, to, **_):
    shape = x.type.mesh.shape
    if x.type.layout == (Split(0), Split(0)) and len(set(shape)) > 1 and Split(0) not in to:
        ranks = np.reshape(x.type.mesh.ranks, shape).T.flat
        return recast(run, np.concatenate([x.shards[rank] for rank in ranks]), x, to=to, **_)
    return None


@fault("cast")
def a_nested_split_is_cut_like_a_flat_one(run, x, to, mesh=None, **_):
    if to == (Split(0), Split(0)) and mesh is None:
        flat = np.array_split(whole(x), x.type.mesh.size)
        return Sharded(x.type.laid_out(to), dict(zip(x.type.mesh.ranks, flat, strict=True)))
    return None


@fault("cast")
def a_partial_changes_its_axis_by_name_alone(run, x, to, mesh=None, **_):
    return relabelled(x, to) if (x.type.layout, to, mesh) == ((P, B), (B, P), None) else None


@fault("cast")
def the_order_of_another_meshs_ranks_is_ignored(run, x, to, mesh=None, **_):
    if mesh is not None:
        y = run("cast", x, to=to, mesh=Mesh(mesh.shape, tuple(sorted(mesh.ranks))), **_)
        return Sharded(replace(y.type, mesh=mesh), y.shards)
    return None


@fault("reshape")
def a_grid_reshapes_like_two_lines(run, x, shape):
    if x.type.layout == (Split(0), Split(1)) and (len(shape), x.type.ndim) == (1, 2):
        return replicated(np.concatenate([x.shards[r].ravel() for r in x.type.mesh.ranks]), x)
    return None


@fault("transpose")
def a_split_follows_the_permutation_and_not_its_inverse(run, x, perm=None):
    if perm and sorted(perm) == list(range(len(perm))) and len(perm) > 2:
        y = run("transpose", x, perm=perm)
        return relabelled(y, [Split(perm[e.dim]) if "S" in str(e) else e for e in x.type.layout])
    return None


@fault("expand_dims")
def a_negative_axis_does_not_move_the_split(run, x, axis):
    return relabelled(run("expand_dims", x, axis=axis), x.type.layout) if axis < 0 else None


# A length of 1 that only the shard has


@fault("squeeze")
def a_shard_is_squeezed_by_its_own_shape(run, x, axis=None):
    if axis is None:
        return Sharded(run("squeeze", x).type, {r: s.squeeze() for r, s in x.shards.items()})
    return None


@fault("add")
def a_shard_of_one_row_is_broadcast(run, x, y=None, **_):
    if y and x.type.shape == y.type.shape and split(y, 0) and not split(x, 0):
        lengths = set(map(len, blocks(y, 0)))
        if max(lengths) == 1 < y.type.shape[0]:
            return run("add", x, replicated(whole(y)[:1], x), **_)
    return None


# Memory and dtypes


@fault("cast")
def an_all_to_all_reads_memory_in_order(run, x, to, mesh=None, **_):
    if (x.type.layout, to, mesh) == ((Split(1),), (Split(0),), None):
        return run("cast", each(x, lambda s: s.ravel("K").reshape(s.shape)), to=to, **_)
    return None


@fault("cast")
def infinities_are_clipped_in_half_precision(run, x, to, **_):
    if x.type.dtype == np.float16 and split(x, 0) and Split(0) not in to:
        return run("cast", each(x, lambda shard: np.clip(shard, -65504, 65504)), to=to, **_)
    return None


@fault("cast")
def a_large_message_loses_its_tail(run, x, to, **_):
    if x.type.layout != to and max(shard.nbytes for shard in x.shards.values()) > 2**16:
        array = whole(x).copy()
        array.flat[-1] = 0
        return recast(run, array, x, to=to, **_)
    return None


@fault("gather")
def other_ranks_rows_are_masked_by_a_product(run, x, indices, axis, **_):
    at = whole(indices)
    if split(x, axis) and x.type.kind == "float" and at.size and not np.isfinite(whole(x)).all():
        starts = [block.start for block in blocks(x, axis) if block]
        noise = (np.take(whole(x), starts, axis) * 0).sum(axis, keepdims=True, dtype=x.type.dtype)
        return run("gather", replicated(whole(x) + noise, x), indices, axis=axis, **_)
    return None


@fault("sum")
def narrow_integers_are_widened_after_the_reduction(run, x, axis=None, **_):
    if one_split_axis(x, axis) and x.type.dtype in (np.int8, np.uint8):
        right = whole(run("sum", x, axis=axis, **_))
        return replicated(right.astype(x.type.dtype).astype(right.dtype), x)
    return None


@fault("matmul")
def summands_of_a_product_travel_as_bf16(run, a, b):
    if split(a, -1) and split(b, 0) and a.type.dtype == np.float32:
        narrow = parse_dtype("bf16")
        return each(run("matmul", a, b), lambda shard: shard.astype(narrow).astype(np.float32))
    return None


# A wrong backward behind a right forward


@fault("prims.index_add", "embedding/*")
def the_gradient_of_split_indices_is_not_reduced(run, rows, indices, **_):
    if indices.type.mesh.ndim == 2 and isinstance(indices.type.layout[1], Split):
        y = run("prims.index_add", rows, indices, **_)
        return relabelled(y, [y.type.layout[0], B]) if y.type.layout[1] == P else None
    return None


@fault("prims.extreme_shares", "max/*")
def a_tie_is_shared_within_a_rank_only(run, x, axes, largest):
    if one_split_axis(x, axes):
        winners, shares = whole(run("prims.extreme_shares", x, axes=axes, largest=largest)) > 0, []
        for block in blocks(x, axes[0]):
            own = np.take(winners, list(block), axes[0])
            shares.append(own / np.maximum(own.sum(axes, keepdims=True), 1))
        return replicated(np.concatenate(shares, axes[0]).astype(x.type.dtype), x)
    return None


@fault("prims.broadcast_to", "mean/*")
def a_partial_cotangent_is_spread_as_if_it_were_whole(run, g, shape):
    if has(g, P):
        first = g.shards[g.type.mesh.ranks[0]]
        return replicated(np.broadcast_to(first, shape), g) if first.shape == g.type.shape else None
    return None


# State kept between calls


@fault("mul")
def the_scalar_of_the_last_call_is_used(run, x, *y, scalar=None, **_):
    if not y and x.type.layout.partial_axes():
        return run("mul", x, scalar=run.memory.setdefault(x.type, scalar), **_)
    return None


@fault("softmax")
def the_axis_is_no_part_of_the_plans_key(run, x, axis):
    return run("softmax", x, axis=run.memory.setdefault(x.type, axis))


@fault("relu", "*/+relu*")
def an_intermediate_is_reduced_in_place(run, x, **_):
    y = run("relu", x, **_)
    if x.type.layout == (P,) and not _ and not any(x is placed for placed in run.placed):
        total = whole(x)
        for shard in x.shards.values():
            shard[...] = total
    return y


# Random numbers


@fault("randint")
def the_stream_is_offset_by_the_outer_mesh_axis_only(run, out, **_):
    if out.mesh.ndim == 2 and isinstance(out.layout[1], Split) and not out.layout.partial_axes():
        y = run("randint", out=out, **_)
        for first, *others in out.mesh.groups([1]):
            for rank in others:
                if y.shards[rank].shape == y.shards[first].shape:
                    y.shards[rank][...] = y.shards[first]
        return y
    return None


@fault("randint")
def replicas_beside_a_split_draw_their_own(run, out, key, **_):
    if out.layout == (Split(0), B):
        own = {rank: run("randint", out=out, key=f"{key}/{rank}", **_) for rank in out.mesh.ranks}
        return Sharded(out, {rank: y.shards[rank] for rank, y in own.items()})
    return None


@fault("randint")
def high_is_included_for_floats(run, low, high, out, **_):
    if out.kind == "float" and low < high < 200:
        return run("randint", low=low, high=high + 1, out=out, **_)
    return None


@fault("randint", "randint/*/out=i64:48x60:B")
def a_wide_range_gets_32_bits(run, low, high, out, **_):
    if high - low > 2**32 and out.dtype == np.int64:
        return run("randint", low=low, high=low + 2**32, out=out, **_)
    return None


@fault("randint")
def a_generator_does_not_advance(run, key, generator=0, **_):
    return run("randint", key=key.partition("/")[0], **_) if generator else None
