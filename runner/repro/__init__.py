"""From a case to a standalone script that has been seen to show its fault."""
