"""Weighting rules: losses in, weights out."""

from robustmodels.weighting.entropy import Entropy
from robustmodels.weighting.quadratic import Quadratic
from robustmodels.weighting.rule import Rule, Weighting, WeightingRule
from robustmodels.weighting.trimmed import Trimmed

__all__ = ["Entropy", "Quadratic", "Rule", "Trimmed", "Weighting", "WeightingRule"]
