"""The results format, and views of it. A view is drawn from results alone."""
