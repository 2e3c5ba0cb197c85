"""The barrier at which a world's workers meet between cases."""

import multiprocessing

import pytest

from sbpcheck.ranks.barrier import Barrier

ROUNDS = 500


def arrive_and_look(barrier, arrivals, number):
    for arrival in range(1, ROUNDS + 1):
        arrivals[number] = arrival
        barrier.wait()
        assert set(arrivals) <= {arrival, arrival + 1}


@pytest.mark.parametrize("parties", [1, 2, 5])
def test_no_worker_leaves_before_all_have_arrived(parties):
    forks, barrier = multiprocessing.get_context("fork"), Barrier(parties)
    arrivals = forks.RawArray("i", parties)
    workers = [
        forks.Process(target=arrive_and_look, args=(barrier, arrivals, number))
        for number in range(parties)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(30)
        worker.kill()
    barrier.close()
    assert [worker.exitcode for worker in workers] == [0] * parties
