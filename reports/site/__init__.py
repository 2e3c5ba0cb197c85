"""The dashboard: stored runs as a static site. Python writes the data, and assets/ draws it."""
