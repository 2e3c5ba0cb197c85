"""The Python API for checking users' own code. `sbpcheck` exports all of it."""

from sbpcheck.api.functions import check
from sbpcheck.api.models import check_checkpoint, check_model
from sbpcheck.api.registration import register, registered
from sbpcheck.api.report import Report

__all__ = ["Report", "check", "check_checkpoint", "check_model", "register", "registered"]
