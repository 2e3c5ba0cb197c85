"""`jax`: JAX's sharded arrays, with one device for each rank, all in one process."""

from sbpcheck.backends.jax.adapter import JaxBackend

__all__ = ["JaxBackend"]
