"""From typed columns to a matrix, for training rows and for new ones."""
