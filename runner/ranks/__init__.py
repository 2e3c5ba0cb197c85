"""The processes that run a backend.

    runner --- host (imports the framework once) --- fork ---> workers (serve the ranks)

The runner talks to each of them over a socket pair of its own, and never imports a framework.
"""
