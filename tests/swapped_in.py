"""A pytest plugin that puts these classes in the place of scikit-learn's, for its own tests to use."""

import sklearn.neighbors

import vicinal

for name in set(sklearn.neighbors.__all__) & set(vicinal.__all__):
    setattr(sklearn.neighbors, name, getattr(vicinal, name))
