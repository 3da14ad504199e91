"""Fit murder rates in the US states, where the District of Columbia bends least squares."""

import pandas as pd
import statsmodels.api as sm

import robustmodels as rm

states = sm.datasets.statecrime.load_pandas().data
results = rm.RobustModel.from_formula("murder ~ poverty + single + urban", states, eps=0.2).fit()

print(results.summary())
print()
print(pd.DataFrame({"robust": results.params, "classical": results.classical.params}).round(3))
