"""Which cases run: ids, globs, filters, case files and samples."""
