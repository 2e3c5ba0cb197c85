"""Distributed tensors: meshes, layouts, dtypes, split rules, summands, scatter and assemble."""
