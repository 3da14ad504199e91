"""scikit-learn estimators. Install the ``sklearn`` extra to use them."""

from robustmodels.sklearn.classifier import RobustClassifier
from robustmodels.sklearn.multivariate import RobustCovariance, RobustPCA
from robustmodels.sklearn.regressor import RobustRegressor

__all__ = ["RobustClassifier", "RobustCovariance", "RobustPCA", "RobustRegressor"]
