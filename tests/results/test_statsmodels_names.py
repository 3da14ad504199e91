"""At eps=0, whatever shares a name with statsmodels has its value, or is listed in the docs."""

import numpy as np
import statsmodels.formula.api as smf
from mixed_sample import F, frame

LOG = F.links.Log()
MODELS = {
    "OLS": lambda d: smf.ols("y ~ x + g", d),
    "OLS, no intercept": lambda d: smf.ols("y ~ 0 + g + x", d),
    "WLS": lambda d: smf.wls("y ~ x + g", d, weights=d.t),
    "GLM": lambda d: smf.glm("y ~ x + g", d),
    "GLM, Poisson": lambda d: smf.glm("k ~ x + g", d, family=F.Poisson(), exposure=d.t),
    "GLM, copies": lambda d: smf.glm("k ~ x + g", d, family=F.Poisson(), freq_weights=d.s + 1),
    "GLM, binary": lambda d: smf.glm("b ~ x + g", d, family=F.Binomial()),
    "GLM, trials": lambda d: smf.glm("s + u ~ x + g", d, family=F.Binomial()),
    "GLM, Gamma": lambda d: smf.glm("t ~ x + g", d, family=F.Gamma(LOG), var_weights=d.s + 1),
    "Logit": lambda d: smf.logit("b ~ x + g", d),
    "Probit": lambda d: smf.probit("b ~ x + g", d),
    "Poisson": lambda d: smf.poisson("k ~ x + g", d, offset=np.log(d.t)),
    "NegativeBinomial": lambda d: smf.negativebinomial("k ~ x + g", d),
    "MNLogit": lambda d: smf.mnlogit("I(k % 3) ~ x + g", d),
}
COVARIANCES = {
    "default": {},
    "cluster": {"cov_type": "cluster", "cov_kwds": {"groups": frame().unit}, "use_t": True},
    "HAC": {"cov_type": "HAC", "cov_kwds": {"maxlags": 2}, "use_t": False},
    "HC0": {"cov_type": "HC0", "use_t": False},
}
