"""The listing of each op. `versions.py` finds every `Listing` in this folder."""
