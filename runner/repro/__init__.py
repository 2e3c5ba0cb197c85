"""Standalone scripts that show a case without sbpcheck."""
