"""The names of `sklearn.neighbors` that do no searching. These are scikit-learn's own objects."""

from sklearn.neighbors import NearestCentroid, NeighborhoodComponentsAnalysis, sort_graph_by_row_values

__all__ = ["NearestCentroid", "NeighborhoodComponentsAnalysis", "sort_graph_by_row_values"]
