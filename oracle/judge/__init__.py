"""Judging shards against a right value: references and their bounds, verdicts, explanations."""
