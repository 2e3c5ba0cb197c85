"""The models of the training scenarios."""
