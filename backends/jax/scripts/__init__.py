"""Cases as scripts of JAX alone."""
