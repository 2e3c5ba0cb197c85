"""What the adapters share for writing a case as a script of their framework alone."""
