"""Plans: the layouts, casts and collectives of a program, worked out with no data."""
