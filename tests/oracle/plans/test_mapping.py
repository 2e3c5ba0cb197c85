"""Rank mapping, against exhaustive search and against costs worked out by hand."""

import json
from functools import partial
from itertools import permutations

import msgspec
import numpy as np
import pytest
from folders import SAMPLES

from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases.planning import plan_id
from sbpcheck.oracle.plans.collectives import Collective
from sbpcheck.oracle.plans.mapping import exact
from sbpcheck.oracle.plans.mapping.cluster import ClusterFile, cluster_of
from sbpcheck.oracle.plans.mapping.mappings import (
    Share,
    assignment_of,
    best_assignment,
    mapping_of,
    seconds,
)
from sbpcheck.oracle.plans.mapping.weights import weights_of

CLUSTER = SAMPLES / "cluster-2x4.json"


def built(file):
    return cluster_of(msgspec.convert(file, ClusterFile))


def sample(change=lambda machines: None):
    file = json.loads(CLUSTER.read_text())
    change(file["machines"])
    return built(file)


def link(source, target, bandwidth):
    return {"source_global_id": source, "target_global_id": target, "bandwidth": float(bandwidth)}


def machines(sizes, inside=lambda: 40, between=lambda: 1, both_ways=False):
    """Each machine's GPUs are linked to one another and to its NIC, and the NICs in a row."""
    found, first = [], 0
    for number, size in enumerate(sizes):
        gpus, nic = range(first, first + size), first + size
        devices = [{"global_id": g, "local_id": g - first, "type": "GPU"} for g in gpus]
        devices.append({"global_id": nic, "local_id": 0, "type": "NIC"})
        links = [link(a, b, inside()) for a in gpus for b in gpus if a < b or (both_ways and a > b)]
        links += [link(gpu, nic, 12) for gpu in gpus]
        if number:
            links += [link(nic, first - 1, between()), link(first - 1, nic, between())][
                : 1 + both_ways
            ]
        found.append(
            {"hostname": f"m{number}", "addr": "", "port": 1, "devices": devices, "links": links}
        )
        first = nic + 1
    return built({"machines": found})


def exhaustive(cluster, weights):
    every = np.array(list(permutations(range(len(cluster.gpus)), len(weights))))
    return (weights / cluster.bandwidth[every[:, :, None], every[:, None]]).sum((1, 2)).min() / 1e9


def test_bandwidths_of_the_sample():
    bandwidth = sample().bandwidth
    assert (bandwidth[0, 3], bandwidth[0, 4], bandwidth[7, 1]) == (42, 1, 1)


def test_a_wider_detour_is_taken_and_a_link_each_way_keeps_its_own_width():
    def change(machines):
        machines[0]["links"][0]["bandwidth"] = 2  # from GPU 0 to GPU 1
        machines[1]["links"][-1]["bandwidth"] = 5  # from its NIC to the other

    bandwidth = sample(change).bandwidth
    assert (bandwidth[0, 1], bandwidth[0, 4], bandwidth[4, 0]) == (42, 1, 5)


@pytest.mark.parametrize(
    ("kind", "want"),
    [
        ("all_gather", [[0, 400, 400], [400, 0, 400], [400, 400, 0]]),
        ("all-reduce", [[0, 800, 800], [800, 0, 800], [800, 800, 0]]),
        ("broadcast", [[0, 0, 0], [400, 0, 400], [0, 0, 0]]),
        ("reduce", [[0, 400, 0], [0, 0, 0], [0, 400, 0]]),
        ("send", [[0, 0, 0], [0, 0, 400], [0, 0, 0]]),
    ],
)
def test_weights(kind, want):
    weights = weights_of([Collective(kind, (0, 1, 2), "float32", (-1, 10, 10), root=1, peer=2)], 4)
    assert weights.tolist() == [*([*row, 0] for row in want), [0] * 4]


@pytest.mark.parametrize(
    ("collective", "words"),
    [
        (Collective("matmul", (0, 1), "f32", (1,)), "'matmul' is no collective"),
        (Collective("all_reduce", (0, 1), "complex64", (1,)), "unknown dtype"),
        (Collective("all_reduce", (0, 0), "f32", (1,)), "name each once"),
        (Collective("send", (0, 1), "f32", (1,), root=0), "needs a root and a peer"),
        (Collective("all_gather", (0, 1), "f32", (-2,)), "no shape"),
    ],
)
def test_what_has_no_weight(collective, words):
    with pytest.raises(InputError, match=words):
        weights_of([collective], 2)


@pytest.mark.parametrize("both_ways", [False, True])
@pytest.mark.parametrize(
    ("ranks", "sizes"),
    [(8, (4, 4)), (8, (3, 2, 3)), (6, (2, 1, 3, 2)), (4, (2, 3, 1, 5)), (1, (2,))],
)
def test_it_equals_exhaustive_search(ranks, sizes, both_ways):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        widths = ([3, 20, 40] if seed else [40], [1, 2, 8, 25])
        cluster = machines(sizes, *(partial(rng.choice, each) for each in widths), both_ways)
        weights = rng.integers(0, 1000, (ranks, ranks)) * (rng.random((ranks, ranks)) < 0.6)
        weights = weights * (1.0 - np.eye(ranks))
        want, found = exhaustive(cluster, weights), best_assignment(cluster, weights)
        assert found.proven
        assert len(set(found.assignment)) == ranks
        assert seconds(cluster, weights, found.assignment) == pytest.approx(want, rel=1e-9)
        # Without the heuristic's help too, which on so few ranks is seldom beaten.
        assignment, _ = exact.least(weights, 1 / cluster.bandwidth, np.arange(ranks))
        assert seconds(cluster, weights, assignment) == pytest.approx(want, rel=1e-9)


def test_128_ranks_find_the_groups_that_a_shuffle_hid():
    cluster, order = machines([8] * 16), np.random.default_rng(0).permutation(128)
    grid = order.reshape(16, 8).tolist()
    heavy = [Collective("all_reduce", tuple(row), "f32", (1000,)) for row in grid]
    light = [Collective("all_reduce", column, "f32", (10,)) for column in zip(*grid, strict=True)]
    weights = weights_of(heavy + light, 128)
    found = best_assignment(cluster, weights)
    assert seconds(cluster, weights, found.assignment) == pytest.approx(
        seconds(cluster, weights, np.argsort(order))
    )
    assert assignment_of(cluster, mapping_of(cluster, found.assignment), 128) == found.assignment


def test_it_is_never_worse_than_ranks_in_order():
    weights = weights_of(plan_id("train/pod/replicas=12", "balanced").collectives, 24)
    for sizes in ([12, 12], [5, 7, 12], [4] * 7):
        cluster = machines(sizes)
        found = seconds(cluster, weights, best_assignment(cluster, weights).assignment)
        assert found <= seconds(cluster, weights, range(24))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda m: m[1]["devices"][0].update(global_id=0), "two devices have the global_id 0"),
        (lambda m: m[1]["devices"][0].update(local_id=1), "machine1 have the local_id 1"),
        (lambda m: m[1].update(hostname="machine0"), "two machines have the hostname"),
        (lambda m: m[0]["links"].append(link(0, 77, 1)), "names device 77, and there is none"),
        (lambda m: m[0]["links"].append(link(0, 1, 0)), "has the bandwidth 0"),
        (lambda m: [each["links"].pop() for each in m], "machine machine1 is unreachable"),
        (
            lambda m: m[0]["devices"].append({"global_id": 10, "local_id": 4, "type": "GPU"}),
            "GPU 4 of machine0 is unreachable",
        ),
        (lambda m: m[0]["devices"][0].update(type="TPU"), "the type 'TPU'"),
    ],
)
def test_a_bad_cluster(change, words):
    with pytest.raises(InputError, match=words):
        sample(change)


@pytest.mark.parametrize(
    ("ranks", "words"),
    [
        ({"0": [0]}, "leaves out rank 1"),
        ({"0": [0], "1": [0]}, "ranks 0 and 1 share GPU 0 of machine0"),
        ({"0": [0], "1": [1, 2]}, "rank 1 has several GPUs or none"),
        ({"0": [0], "1": [4]}, "no such GPU"),
        ({"0": [0], "1": [1], "2": [2]}, "no rank 2"),
    ],
)
def test_a_bad_mapping(ranks, words):
    with pytest.raises(InputError, match=words):
        assignment_of(sample(), {"0": Share(ranks=ranks)}, 2)


def test_the_command(sbpcheck, tmp_path):
    program = ["--program", SAMPLES / "plan-1.json"]
    done = sbpcheck("map", CLUSTER, *program)
    mapping = json.loads(done.stdout)
    # Ranks 0 and 4 all-reduce 400 bytes, and rank 1 sends rank 2 as many.
    assert f"for 5 ranks is {2000 / 42e9:.6g} s" in done.stderr
    assert all(list(share) == ["hostname", "addr", "port", "ranks"] for share in mapping.values())

    ranks = {str(rank): [rank] for rank in range(4)}
    own = tmp_path / "own.json"
    own.write_text(json.dumps({"machine0": {"ranks": ranks}, "1": {"ranks": {"4": [3]}}}))
    priced = sbpcheck("map", CLUSTER, *program, "--mapping", own).stdout
    assert f"is valid, and costs {1600 / 1e9 + 400 / 42e9:.6g} s" in priced

    done = sbpcheck("map", CLUSTER, "--program", "train/pod/replicas=5")
    assert (done.returncode, done.stdout) == (2, "")
    assert "too few GPUs: the cluster has 8, and the program has 10 ranks" in done.stderr
