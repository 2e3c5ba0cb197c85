"""A cheap assignment of ranks to GPUs: tabu search from greedy starts and from ranks in order.

`weights` goes from rank to rank, `slowness` from GPU to GPU, and an assignment has each rank's GPU.
"""

import numpy as np

from sbpcheck.oracle.tensors.dtypes import Array

# Moves are counted, not timed, so that every machine finds the same mapping.
_MOST_MOVES, _CELLS = 1500, 25_000_000


def cost(weights: Array, slowness: Array, assignment: Array) -> float:
    return float((weights * slowness[np.ix_(assignment, assignment)]).sum())


def twins(slowness: Array) -> Array:
    """For each GPU, the first of those that it can swap places with at no cost."""
    first = np.arange(len(slowness))
    apart = np.where(np.eye(len(slowness), dtype=bool), np.inf, slowness)
    for gpu in range(len(slowness)):
        if first[gpu] == gpu:
            # Twins are equally far from all others, so one is among the other's nearest.
            for other in np.flatnonzero(apart[gpu] == apart[gpu].min()):
                unlike = (slowness[gpu] != slowness[other]) | (
                    slowness[:, gpu] != slowness[:, other]
                )
                if (
                    other > gpu
                    and unlike.sum() == 2
                    and slowness[gpu, other] == slowness[other, gpu]
                ):
                    first[other] = gpu
    return first


def good(weights: Array, slowness: Array) -> Array:
    """Never worse than ranks in order."""
    ranks, kinds = len(weights), twins(slowness)
    starts = [np.arange(ranks), *(_greedy(weights, slowness, few) for few in (ranks, 8, 2))]
    found = (_improved(weights, slowness, kinds, start) for start in starts)
    return min(found, key=lambda assignment: cost(weights, slowness, assignment))


def _greedy(weights: Array, slowness: Array, neighbours: int) -> Array:
    """Next comes the rank with the heaviest tie to an assigned one. It takes the cheapest GPU.

    Among equally cheap GPUs it takes the one whose nearest `neighbours` are nearest.
    """
    both, ranks = weights + weights.T, len(weights)
    remote = np.sort(slowness + slowness.T, axis=1)[:, :neighbours].sum(axis=1)
    assignment, ties = np.full(ranks, -1), np.zeros(ranks)
    prices, taken = np.zeros((ranks, len(slowness))), np.zeros(len(slowness), bool)
    for _ in range(ranks):
        rank = np.lexsort((-both.sum(axis=1), -ties, assignment >= 0))[0]
        assignment[rank] = gpu = np.lexsort((remote, prices[rank], taken))[0]
        taken[gpu], ties = True, np.maximum(ties, both[rank])
        prices += _pull(weights, slowness, rank, gpu)
    return assignment


def _pull(weights: Array, slowness: Array, rank: int, gpu: int) -> Array:
    """What each rank would pay on each GPU for its traffic with one rank on one GPU."""
    sent = np.outer(weights[:, rank], slowness[:, gpu])
    return np.asarray(sent + np.outer(weights[rank], slowness[gpu]))


def _improved(weights: Array, slowness: Array, kinds: Array, start: Array) -> Array:
    """Take the best swap again and again, but never send a rank straight back."""
    ranks, gpus = len(weights), len(slowness)
    # Each free GPU has a rank with no traffic, so that a move is a swap too.
    assignment = np.concatenate([start, np.setdiff1d(np.arange(gpus), start)])
    prices = weights @ slowness[:, start].T + weights.T @ slowness[start]
    both, round_trip, own = weights + weights.T, slowness + slowness.T, np.arange(ranks)
    barred_until = np.zeros((ranks, gpus), np.int32)
    now = least = cost(weights, slowness, start)
    best = start.copy()
    for move in range(min(_MOST_MOVES, 20 * ranks, _CELLS // (ranks * gpus))):
        change = prices[:, assignment] - prices[own, assignment[:ranks], None]
        change[:, :ranks] += (
            change[:, :ranks].T + both * round_trip[np.ix_(assignment[:ranks], assignment[:ranks])]
        )
        barred = barred_until[:, kinds[assignment]] > move
        barred[:, :ranks] |= barred[:, :ranks].T
        barred &= now + change >= least * (1 - 1e-9)
        change[barred | (kinds[assignment[:ranks], None] == kinds[assignment])] = np.inf
        a, b = np.unravel_index(change.argmin(), change.shape)
        if change[a, b] == np.inf:
            break
        gpu_a, gpu_b = assignment[a], assignment[b]
        for rank, old, new in ((a, gpu_a, gpu_b), (b, gpu_b, gpu_a)):
            if rank < ranks:
                prices += np.outer(weights[:, rank], slowness[:, new] - slowness[:, old])
                prices += np.outer(weights[rank], slowness[new] - slowness[old])
                barred_until[rank, kinds[old]] = move + 3 + move % 7 + ranks // 4
        assignment[[a, b]], now = assignment[[b, a]], now + change[a, b]
        if now < least * (1 - 1e-9):
            best, least = assignment[:ranks].copy(), now
    return best
