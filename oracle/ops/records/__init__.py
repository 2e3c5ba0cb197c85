"""One record for each op, in a module for each family."""
