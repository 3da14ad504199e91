"""Find flipped labels in scikit-learn's bundled data, beside cleanlab with the same classifier.

Run `python benchmarks/labels.py [repeats]`; it needs `cleanlab`. Each repeat holds out 30% of the
rows with their true labels, and flips 5, 10 and 20% of the rest to another class at random.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from cleanlab.classification import CleanLearning
from sklearn import datasets
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from robustmodels import BudgetWarning
from robustmodels.sklearn import RobustClassifier

DATA = ("iris", "wine", "breast_cancer", "digits")
RATES = (0.05, 0.1, 0.2)
CLASSIFIERS = {
    "logistic": LogisticRegression(max_iter=1000),
    "forest": RandomForestClassifier(50, random_state=0),
    "boosting": HistGradientBoostingClassifier(max_iter=30, max_depth=4, random_state=0),
}


def split(name, rate, seed):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=seed)
    scaler, rng, nclasses = StandardScaler().fit(X), np.random.default_rng(seed), y.max() + 1
    flipped = rng.permutation(len(y)) < round(rate * len(y))
    y = (y + flipped * rng.integers(1, nclasses, len(y))) % nclasses
    return scaler.transform(X), y, flipped, scaler.transform(X_test), y_test


def trial(classifier, name, rate, seed):
    X, y, flipped, X_test, y_test = split(name, rate, seed)
    base = CLASSIFIERS[classifier]
    peer = CleanLearning(clone(base), seed=seed, find_label_issues_kwargs={"n_jobs": 1}).fit(X, y)
    fits = {"cleanlab": (peer, peer.label_issues_mask)}
    ours = {"wrapped": RobustClassifier(base), "noisy": RobustClassifier(base, labels="noisy")}
    if classifier == "logistic":
        ours |= {"default": RobustClassifier(), "default, noisy": RobustClassifier(labels="noisy")}
    fits |= {method: (model.fit(X, y), ~model.inlier_mask_) for method, model in ours.items()}
    row = {("accuracy", "plain"): clone(base).fit(X, y).score(X_test, y_test)}
    for method, (model, found) in fits.items():
        row["F1", method] = f1_score(flipped, found)
        row["accuracy", method] = model.score(X_test, y_test)
    return row


def main(repeats=4):
    # Flipping exactly eps of the labels passes the budget about half the time.
    warnings.simplefilter("ignore", BudgetWarning)
    trials = {
        (classifier, name, rate, repeat): trial(classifier, name, rate, 10 * repeat + number)
        for classifier in CLASSIFIERS
        for name in DATA
        for number, rate in enumerate(RATES)
        # Digits costs ten times the others, and its larger test set varies least.
        for repeat in range(max(repeats // 4, 1) if name == "digits" else repeats)
    }
    table = pd.DataFrame(trials).T.sort_index(axis=1)
    cells = table.rename_axis(["classifier", "data", "flipped", "repeat"])
    cells = cells.groupby(["classifier", "data", "flipped"], sort=False).mean()
    for levels in (["classifier", "data"], ["classifier", "flipped"], ["classifier"]):
        print(cells.groupby(levels, sort=False).mean().round(3).to_string(na_rep=""), end="\n\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
