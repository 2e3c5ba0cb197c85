"""`python -m sbpcheck`."""

from sbpcheck.cli import app

app(prog_name="sbpcheck")
