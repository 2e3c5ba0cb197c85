"""Training runs: what one is, its loop on any engine, and how it is judged."""
