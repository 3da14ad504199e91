"""Checks on a finished fit."""


class Checks:
    """What any result can be asked about its own reliability."""


class RegressionChecks:
    """What a regression can be asked besides."""

    def _check_notes(self) -> list[str]:
        return []
