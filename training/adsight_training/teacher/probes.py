"""Linear readings of the tower's mean features. With a few hundred labels, nothing deeper does better."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

from adsight.networks.verdict import VERDICT_FIELDS
from adsight.vocabulary import ATTRIBUTE_LABELS, RULES

# Liking has the fewest labels, and is learnt better with the readings of these as extra features.
SUPPORTING_SCORES = ("aesthetic", "advertising")
SUPPORT_WEIGHT = 1.3
COMPONENTS = 384
FOLDS = 5
# Chosen by cross-validation in the training split, for features with a mean length of 1.
RULE_C, ATTRIBUTE_C = 10, 40


def read_verdicts(features: NDArray[np.float32], labels: NDArray[np.float32]) -> NDArray[np.float32]:
    """A verdict for every row of `features`, learnt from `labels`, which are NaN where unknown.

    Attention capture and the social type are left NaN: the gaze map and the boxes tell them better.
    """
    verdicts = np.full_like(labels, np.nan)

    def fitted(model: Any, inputs: NDArray[np.float32], target: NDArray[Any], known: NDArray[np.bool_]) -> Any:
        return make_pipeline(PCA(min(COMPONENTS, *inputs[known].shape), random_state=0), model).fit(
            inputs[known], target[known]
        )

    for name in (*SUPPORTING_SCORES, "conversion_intent", "memory"):
        column = VERDICT_FIELDS.index(name)
        if (known := np.isfinite(labels[:, column])).sum() >= 2 * FOLDS:
            support = verdicts[:, [VERDICT_FIELDS.index(each) for each in SUPPORTING_SCORES]]
            inputs = np.c_[features, SUPPORT_WEIGHT * np.nan_to_num(support) * (name == "conversion_intent")]
            # Unshuffled folds keep photos of one concept together.
            ridge = RidgeCV(np.logspace(-1, 1.5, 11), cv=KFold(FOLDS), scoring="neg_mean_squared_error")
            verdicts[:, column] = fitted(ridge, inputs, labels[:, column], known).predict(inputs).clip(0.02, 0.98)

    for name in ("ad_type", "visual_style"):
        columns = np.array([VERDICT_FIELDS.index(f"{name}.{label}") for label in ATTRIBUTE_LABELS[name]])
        known, classes = np.isfinite(labels[:, columns[0]]), labels[:, columns].argmax(axis=1)
        if len(set(classes[known])) > 1:
            model = fitted(LogisticRegression(C=ATTRIBUTE_C, max_iter=500), features, classes, known)
            verdicts[:, columns] = 0
            verdicts[:, columns[model.classes_]] = model.predict_proba(features)

    for column in map(VERDICT_FIELDS.index, RULES):
        if len(set(labels[known := np.isfinite(labels[:, column]), column])) > 1:
            model = fitted(LogisticRegression(C=RULE_C, max_iter=500), features, labels[:, column], known)
            verdicts[:, column] = model.predict_proba(features)[:, 1]
    return verdicts
