"""The algorithms, and the collectors that they fill. Nothing here knows the name of a metric."""
