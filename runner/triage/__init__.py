"""From failures to causes: fuzzing, shrinking, diagnosis and evidence."""
