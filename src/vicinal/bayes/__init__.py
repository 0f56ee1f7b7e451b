"""Gaussian models, densities from neighbours, and the Bayes error."""
