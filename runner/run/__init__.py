"""A whole run, from the selected cases to its results folder."""
