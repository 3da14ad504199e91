"""Results objects."""

from types import SimpleNamespace

import numpy as np
from scipy.special import stdtrit


def results_for(problem, fit):
    bse = np.sqrt(np.diag(fit.covariance)) if hasattr(fit, "covariance") else None

    def conf_int():
        t = stdtrit(fit.df_resid, 0.975)
        return np.c_[fit.params - t * bse, fit.params + t * bse]

    return SimpleNamespace(
        params=fit.params, weights=fit.weights, bse=bse, conf_int=conf_int, fit=fit
    )
