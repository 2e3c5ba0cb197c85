"""Programs, which are short graphs of ops: their right results, judge and simpler neighbours."""
