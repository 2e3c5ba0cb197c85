"""Real MPI ranks with a planted fault."""

from sbpcheck.backends.mpi import MpiBackend, network


class MaxForSum(MpiBackend):
    def start(self):
        super().start()
        network.MPI.SUM = network.MPI.MAX
