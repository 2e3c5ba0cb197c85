"""Cases as files for a runtime that has no Python, and the judging of the files that it writes."""
