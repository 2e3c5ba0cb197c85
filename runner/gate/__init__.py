"""Expectations: reading them, holding results to them, and writing them from a run."""
