from . import plot as plot
from .bayes.density import KNeighborsBayesClassifier as KNeighborsBayesClassifier
from .bayes.density import KNeighborsDensity as KNeighborsDensity
from .bayes.estimate import BayesErrorEstimate as BayesErrorEstimate
from .bayes.estimate import estimate_bayes_error as estimate_bayes_error
from .bayes.exact import GaussianBayesError as GaussianBayesError
from .bayes.exact import bhattacharyya_distance as bhattacharyya_distance
from .bayes.exact import gaussian_bayes_error as gaussian_bayes_error
from .bayes.gaussian import Boundary as Boundary
from .bayes.gaussian import GaussianBayesClassifier as GaussianBayesClassifier
from .estimators.classifiers import KNeighborsClassifier as KNeighborsClassifier
from .estimators.classifiers import RadiusNeighborsClassifier as RadiusNeighborsClassifier
from .estimators.graphs import KNeighborsTransformer as KNeighborsTransformer
from .estimators.graphs import NearestNeighbors as NearestNeighbors
from .estimators.graphs import RadiusNeighborsTransformer as RadiusNeighborsTransformer
from .estimators.graphs import kneighbors_graph as kneighbors_graph
from .estimators.graphs import radius_neighbors_graph as radius_neighbors_graph
from .estimators.outliers import LocalOutlierFactor as LocalOutlierFactor
from .estimators.regressors import KNeighborsRegressor as KNeighborsRegressor
from .estimators.regressors import RadiusNeighborsRegressor as RadiusNeighborsRegressor
from .estimators.selection import KNeighborsClassifierCV as KNeighborsClassifierCV
from .estimators.selection import KNeighborsRegressorCV as KNeighborsRegressorCV
from .estimators.supervised import Explanation as Explanation
from .estimators.trees import BallTree as BallTree
from .estimators.trees import KDTree as KDTree
from .index import Index as Index
from .index import Neighborhoods as Neighborhoods
from .inputs import PackedBits as PackedBits
from .measure import pairwise_distances as pairwise_distances
from .storage import load as load
from .storage import save as save

__all__: list[str]from .tables.drift import TableWarning as TableWarning
from .tables.evaluation import Evaluation as Evaluation
from .tables.evaluation import evaluate as evaluate
from .tables.fitting import fit_table as fit_table
from .tables.lookup import search_batches as search_batches
from .tables.model import TableModel as TableModel
from .tables.table import Table as Table
from .tables.writing import write_table as write_table

__version__: str
