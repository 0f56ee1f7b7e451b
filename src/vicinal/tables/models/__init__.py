"""Models that are fitted to a table, and predict for others."""
