"""The assignment of least cost for a few ranks, on a cluster of any size."""

import numpy as np

from sbpcheck.oracle.plans.mapping.heuristic import cost, twins
from sbpcheck.oracle.tensors.dtypes import Array

_MOST_RANKS = 10
_CELLS_AT_ONCE, _MOST_CELLS = 2**18, 2**30


def least(weights: Array, slowness: Array, known: Array) -> tuple[Array, bool]:
    """An assignment no worse than `known`, and whether it is proven that none costs less."""
    if not cost(weights, slowness, known):
        return known, True
    if len(weights) > _MOST_RANKS:
        return known, False
    if (slowness == slowness.T).all():
        return _on_a_tree(weights, slowness), True
    return _branch_and_bound(weights, slowness, known)


def _on_a_tree(weights: Array, slowness: Array) -> Array:
    """Where links are as wide both ways, the widest routes nest GPUs into a tree of groups.

    All GPUs of one group are equally far from all of its sibling. So the best assignment of a set
    of ranks in two groups follows from that of each of its subsets in each.
    """
    ranks = len(weights)
    members = (np.arange(2**ranks)[:, None] >> np.arange(ranks)) & 1
    inner = ((members @ weights) * members).sum(axis=1)
    wholes, parts = np.nonzero(np.arange(2**ranks) & ~np.arange(2**ranks)[:, None] == 0)
    across = inner[wholes] - inner[parts] - inner[wholes ^ parts]
    firsts = np.searchsorted(wholes, np.arange(2**ranks + 1))

    def totals(group: int, pairs: slice) -> Array:
        left, right, apart = merges[group - len(slowness)]
        own, rest = parts[pairs], wholes[pairs] ^ parts[pairs]
        return np.asarray(costs[left][own] + costs[right][rest] + apart * across[pairs])

    # For each group and each set of ranks, the least cost. Single GPUs come first.
    costs = [np.where(members.sum(axis=1) <= 1, 0, np.inf)] * len(slowness)
    merges = _merges(slowness)
    for _ in merges:
        costs.append(np.minimum.reduceat(totals(len(costs), slice(None)), firsts[:-1]))

    assignment, waiting = np.zeros(ranks, int), [(len(costs) - 1, 2**ranks - 1)]
    while waiting:
        group, assigned = waiting.pop()
        if group < len(slowness):
            assignment[members[assigned] > 0] = group
        elif assigned:
            pairs = slice(firsts[assigned], firsts[assigned + 1])
            part = parts[pairs][::-1][totals(group, pairs)[::-1].argmin()]
            left, right, _ = merges[group - len(slowness)]
            waiting += [(left, part), (right, assigned ^ part)]
    return assignment


def _merges(slowness: Array) -> list[tuple[int, int, float]]:
    """Pairs of groups and how far apart they are, the nearest first. Each makes the next group."""
    edges = []
    for gpu in range(1, len(slowness)):  # In such a tree, the nearest earlier GPU is a neighbour.
        other = int(slowness[gpu, :gpu].argmin())
        edges.append((float(slowness[gpu, other]), other, gpu))
    groups, merges = np.arange(len(slowness)), []
    for apart, a, b in sorted(edges):
        merges.append((int(groups[a]), int(groups[b]), apart))
        groups[(groups == groups[a]) | (groups == groups[b])] = len(slowness) + len(merges) - 1
    return merges


def _branch_and_bound(weights: Array, slowness: Array, known: Array) -> tuple[Array, bool]:
    """Assign the ranks one by one, the heaviest first, and drop what cannot beat the best yet."""
    ranks, gpus, kinds = len(weights), len(slowness), twins(slowness)
    order = np.argsort(-(weights + weights.T).sum(axis=1), kind="stable")
    weights, best = weights[np.ix_(order, order)], known[order]
    ceiling = cost(weights, slowness, best) * (1 - 1e-12)
    # Of twins, only the first free one is tried.
    earlier = np.array(
        [max(np.flatnonzero(kinds[:g] == kinds[g]), default=-1) for g in range(gpus)]
    )
    # Gilmore and Lawler's bound on the traffic among the ranks that are still to come.
    nearest = np.sort(slowness, axis=1)
    ahead = [
        -np.sort(-weights[n:, n:], axis=1)[:, :-1] @ nearest[:, 1 : ranks - n].T
        for n in range(ranks)
    ]

    cells, waiting = 0, [(np.zeros((1, 0), int), np.zeros(1))]
    while waiting and cells < _MOST_CELLS:
        assigned, paid = waiting.pop()
        count, n = assigned.shape
        taken = np.zeros((count, gpus + 1), bool)
        taken[np.arange(count)[:, None], assigned] = taken[:, -1] = True
        prices = weights[n:, :n] @ slowness.T[assigned] + weights[:n, n:].T @ slowness[assigned]
        bounds = np.where(taken[:, None, :-1], np.inf, prices + ahead[n])
        floor = (paid + bounds[:, 1:].min(axis=2).sum(axis=1))[:, None] + bounds[:, 0]
        rows, picks = np.nonzero((floor < ceiling) & taken[:, earlier])
        cheapest = np.argsort(floor[rows, picks], kind="stable")
        rows, picks, cells = rows[cheapest], picks[cheapest], cells + bounds.size
        assigned, paid = (
            np.column_stack([assigned[rows], picks]),
            paid[rows] + prices[rows, 0, picks],
        )
        if n + 1 < ranks:
            size = max(_CELLS_AT_ONCE // (ranks * gpus), 1)
            starts = reversed(range(0, len(paid), size))
            waiting += [(assigned[at : at + size], paid[at : at + size]) for at in starts]
        elif len(paid):
            best, ceiling = assigned[0], paid[0] * (1 - 1e-12)
    return best[np.argsort(order)], not waiting
