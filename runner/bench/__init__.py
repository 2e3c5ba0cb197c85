"""Benchmarks: which to time, how, and what their times and bytes come to."""
