"""What a standalone script is to run and compare. Adapters turn that into source."""
