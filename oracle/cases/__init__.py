"""The kinds of case, and their ids, tags and recipes."""
