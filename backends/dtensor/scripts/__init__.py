"""Cases as scripts of torch alone."""
