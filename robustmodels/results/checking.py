"""Checks on a finished fit. These mixins name them; the modules that they call do the work."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from robustmodels.results import diagnostics, methods, path, plots
from robustmodels.results.bunching import bunching_notes
from robustmodels.results.disagreement import disagreement_notes


class Checks:
    """What any result can be asked about its own reliability.

    Notes
    -----
    A subclass lists the methods that draw its own panels in `_panels`, and says what it
    estimates in `_subject`.
    """

    _panels: tuple[str, ...] = ()

    def eps_path(self, eps: Any = None, alpha: float = 0.05) -> path.EpsPath:
        """Refit under a range of budgets, to see whether a conclusion depends on eps.

        Each budget is taken at its word, where `fit` would widen one that proves too small.
        No warning is raised.

        Parameters
        ----------
        eps : array_like, optional
            The budgets. The default is 0, 0.05, ..., 0.45, as far as the rows allow.
        alpha : float
            The intervals have level 1 - `alpha`.

        Returns
        -------
        EpsPath
            Print it, call its ``plot``, or read its ``table``.
        """
        return path.eps_path(self, eps, alpha)

    def methods_paragraph(self) -> str:
        """Describe the fit, its settings and its findings for a paper, with the work to cite."""
        return methods.paragraph(self)

    def plot_diagnostics(self: Any, **options: Any) -> Any:
        """Draw all the diagnostic panels, and return the figure.

        Parameters
        ----------
        **options
            Passed to ``matplotlib.pyplot.figure``, such as ``figsize``.
        """
        names = (*self._panels, "plot_weights", "plot_convergence")
        figure, panels = plots.panels(len(names), 2 if len(names) == 4 else 3, **options)
        for name, ax in zip(names, panels, strict=True):
            getattr(self, name)(ax=ax)
        if not self.fit_.kept.all():
            entries = panels[-2].get_legend_handles_labels()
            figure.legend(*entries, loc="outside lower center", ncols=2)
        return figure

    def plot_weights(self, ax: Any = None) -> Any:
        """Plot each row's weight against its position, on `ax` if given; return the figure."""
        return self._draw(diagnostics.weights, ax)

    def plot_convergence(self, ax: Any = None) -> Any:
        """Plot the size of each iteration's step, on `ax` if given; return the figure."""
        return self._draw(diagnostics.convergence, ax)

    def _draw(self, panel: Callable[[Any, Any], None], ax: Any) -> Any:
        ax = plots.axes(ax)
        with np.errstate(all="ignore"):
            panel(self, ax)
        return ax.figure

    def _subject(self: Any) -> str:
        return methods.SUBJECTS.get(self._name, "the model's parameters")


class RegressionChecks(Checks):
    """What a regression can be asked besides."""

    _panels = ("plot_residuals", "plot_qq", "plot_leverage")

    def plot_residuals(self, ax: Any = None) -> Any:
        """Plot standardised residuals against fitted means, on `ax` if given; return the figure."""
        return self._draw(diagnostics.residuals, ax)

    def plot_qq(self, ax: Any = None) -> Any:
        """Plot the residuals against the model's quantiles, on `ax` if given; return the figure."""
        return self._draw(diagnostics.quantiles, ax)

    def plot_leverage(self, ax: Any = None) -> Any:
        """Plot the residuals against robust distance, on `ax` if given; return the figure."""
        return self._draw(diagnostics.leverage, ax)

    def _subject(self) -> str:
        return methods.regression_subject(self)

    def _check_notes(self) -> list[str]:
        return list(self._findings)

    @cached_property
    def _findings(self: Any) -> list[str]:
        if self.fit_.weights.min() == 1:
            return []
        try:
            self._require_unchanged()
        except ValueError:
            return ["The covariates have changed since the fit, so it was not checked further."]
        with np.errstate(all="ignore"):
            # An uncalibrated fit spends its budget wherever the loss is largest, even if clean.
            return disagreement_notes(self) + (bunching_notes(self) if self.fit_.calibrated else [])
