"""Judging a call that the oracle has no formula for, against the same code on one device."""
