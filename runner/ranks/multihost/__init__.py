"""Ranks on several hosts, under torchrun."""
