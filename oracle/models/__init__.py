"""Judging a user's parallel model, and its checkpoints, against the same model on one device."""
