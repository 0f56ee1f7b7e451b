"""One definition for each metric. Nothing here knows which algorithm calls it."""
