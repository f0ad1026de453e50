"""`gdlab.LogisticRegression`: one run of the engine, as a scikit-learn classifier."""

import numbers
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from gdlab.config.study import Study, load_study
from gdlab.errors import InputError
from gdlab.report.results import Results
from gdlab.results.conventions import OTHER_AIMS
from gdlab.study.conditioning import is_preconditioned
from gdlab.study.judging.optima import Optima
from gdlab.study.judging.optimum_notes import ILL_CONDITIONED
from gdlab.study.runs import Resolved
from gdlab.study.single import Fit, fit_once

# Without `tol`, a fit that spends its budget is near enough with a gradient and gap this small.
NEAR_ENOUGH = 1e-4


class LogisticRegression(ClassifierMixin, BaseEstimator):
    """Minimises the mean cross-entropy + l2/2 ‖w‖² + l1 ‖w‖₁, with softmax past two classes.

    The defaults solve the same problem as scikit-learn's, to full precision.

    Parameters
    ----------
    l2, l1 : float or formula
        The penalties. `l2="auto"` is 1 / the total weight of the rows: scikit-learn's `C=1`.
    method : str or callable
        Anything that a config's `use` takes, as "saga", "optax.adam" or your own function.
    learning_rate, batch_size : number, formula or None
        None is the method's own default.
    method_options : dict or None
        The method's other keys, as `{"momentum": 0.9, "sampling": "replacement"}`.
    epochs : number
        The budget. A step on all rows is one epoch.
    tol : float or None
        Stop once the gradient's norm is below this. `newton` and `lbfgs` need none.
    fit_intercept, standardize : bool
        With `standardize`, penalties act on the standardised weights; `coef_` is in X's units.
    random_state : int, RandomState or None
        The seed of the batches.
    dtype, device : str
        As in a config.

    Attributes
    ----------
    coef_, intercept_, classes_, n_features_in_, feature_names_in_
        As in scikit-learn.
    loss_history_ : array
        The objective, penalties included, at the start and after each epoch.
    n_iter_ : int
        The epochs that were run.
    results_ : gdlab.Results
        The run's tables, made when they are first read. A class is named by its place in
        `classes_`.

    Examples
    --------
    >>> model = LogisticRegression().fit([[0.0], [1.0], [2.0], [3.0]], ["a", "a", "b", "b"])
    >>> model.predict([[0.5], [2.5]]).tolist()
    ['a', 'b']
    """

    def __init__(
        self,
        l2: float | str = "auto",
        *,
        l1: float | str = 0.0,
        method: str | Callable[..., Any] = "newton",
        learning_rate: float | str | Mapping[str, Any] | None = None,
        batch_size: int | str | None = None,
        method_options: Mapping[str, Any] | None = None,
        epochs: float = 100,
        tol: float | None = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        random_state: int | np.random.RandomState | None = 0,
        dtype: str = "float64",
        device: str = "auto",
    ) -> None:
        self.l2 = l2
        self.l1 = l1
        self.method = method
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.method_options = method_options
        self.epochs = epochs
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.random_state = random_state
        self.dtype = dtype
        self.device = device

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "LogisticRegression":
        """Trains on dense or sparse rows. A row's weight acts as that many repeats."""
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if sample_weight is not None:
            sample_weight = _check_sample_weight(sample_weight, X, ensure_non_negative=True)
        totals = np.bincount(codes, sample_weight)
        if not totals.any():
            raise InputError("the sample weights are all zero.")
        if np.count_nonzero(totals) == 1:
            which = "y has" if len(classes) == 1 else "the rows with a weight have"
            lone = classes[totals.argmax()]
            raise InputError(f"{which} only one class, {lone}; training needs two or more.")
        study = self._study(len(classes), totals.sum())
        fit, resolved = fit_once(study, (X, codes), sample_weight)
        self._judge(fit, resolved)
        (weights,) = np.ascontiguousarray(fit.record.in_file_units())
        self.classes_, self._fit = classes, fit
        self.coef_ = weights[:, -X.shape[1] :]
        self.intercept_ = weights[:, 0] if self.fit_intercept else np.zeros(len(weights))
        self.loss_history_ = fit.record.curve("objective").copy()
        self.n_iter_ = -(-int(fit.record.step[-1]) // resolved.epoch)
        return self

    @property
    def results_(self) -> Results:
        check_is_fitted(self, "coef_")
        return self._fit.results

    def decision_function(self, X: Any) -> np.ndarray:
        """Each row's score: the log-odds of `classes_[1]`, or past two classes one for each."""
        check_is_fitted(self, "coef_")
        X = validate_data(self, X, accept_sparse="csr", reset=False)
        scores = X @ self.coef_.T + self.intercept_
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        chosen = self._class_scores(X).argmax(axis=1)
        return self.classes_[chosen]

    def predict_proba(self, X: Any) -> np.ndarray:
        return special.softmax(self._class_scores(X), axis=1)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        return special.log_softmax(self._class_scores(X), axis=1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _class_scores(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return np.column_stack([np.zeros_like(scores), scores]) if scores.ndim == 1 else scores

    def _study(self, classes: int, total_weight: float) -> Study:
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31)
        method = {"learning_rate": self.learning_rate, "batch_size": self.batch_size}
        l2 = 1 / total_weight if isinstance(self.l2, str) and self.l2 == "auto" else self.l2
        config = {
            "data": {"standardize": self.standardize, "classes": list(range(classes))},
            "model": {"l2": l2, "l1": self.l1, "intercept": self.fit_intercept},
            "methods": [{"use": self.method, **method, **(self.method_options or {})}],
            "epochs": self.epochs,
            "tolerance": self.tol,
            "record": {"every": "epoch"},
            "seeds": [seed],
            "gap": False,
            "dtype": self.dtype,
            "device": self.device,
        }
        study = load_study(config)
        if len(study.settings) > 1:
            raise InputError(
                "each parameter takes one value. Sweep with GridSearchCV or gdlab.run."
            )
        return study

    def _judge(self, fit: Fit, resolved: Resolved) -> None:
        """Refuses a diverged run, and warns of one whose weights are not the minimiser."""
        status = fit.findings.status[0]
        if status == "diverged":
            from gdlab.results import failures
            from gdlab.results.selection import Ranking

            advice = failures.divergence(Ranking(fit.results.stored))
            raise InputError(" ".join(["the fit diverged.", *advice]))
        if status == "no_minimiser" and resolved.penalties:
            message = "The rows of one class have no weight, so its intercept falls without limit."
        elif status == "no_minimiser":
            message = (
                "The classes are separated, so the objective has no minimiser and the size of the "
                "coefficients means nothing. Set l2 above 0."
            )
        elif status == "stalled":
            message = fit.findings.note[0]
        elif status == "finished" and self.method not in OTHER_AIMS:
            message = self._unfinished(fit, resolved)
        else:
            return
        if message:
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _unfinished(self, fit: Fit, resolved: Resolved) -> str:
        """What is wrong with a fit that has spent its budget, if anything."""
        norms = fit.record.curve("grad_norm")
        remedies = "Try more epochs" + ", or standardize=True" * (not self.standardize)
        remedies += ", or method='newton'" * (self.method != "newton") + "."
        after = f"after {len(norms) - 1:,} epochs"
        if self.tol is not None or norms[-1] > NEAR_ENOUGH * min(norms[0], 1):
            cause = f" {ILL_CONDITIONED}" * is_preconditioned(resolved.setting)
            return f"The gradient's norm is still {norms[-1]:.2g} {after}. {remedies}{cause}"
        # Along nearly collinear columns the gradient is small however far the optimum is.
        optimum = Optima(gap=True).of(resolved)
        gap = fit.record.curve("objective")[-1] - optimum.value if optimum else 0
        if gap <= NEAR_ENOUGH:
            return ""
        above = f"The objective is still {gap:.2g} above its least {after}."
        return f"{above} {remedies} {ILL_CONDITIONED}"
