"""A conformance suite and exact reference oracle for distributed tensors."""
