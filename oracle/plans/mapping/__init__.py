"""Putting ranks on the GPUs of a cluster."""
