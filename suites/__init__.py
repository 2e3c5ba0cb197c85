"""The listed cases."""
