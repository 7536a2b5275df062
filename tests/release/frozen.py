"""Where the releases' fixtures are, and how today's values are compared with recorded ones."""

from pathlib import Path

import pytest

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASES = sorted(file.parent for file in FIXTURES.glob("*/recorded.json"))
FIRST_RELEASE = FIXTURES / "0399c82"


def nearly(recorded):
    """Lets floats differ by as much as another processor's rounding makes them, at any depth."""
    if isinstance(recorded, dict):
        return {key: nearly(value) for key, value in recorded.items()}
    if isinstance(recorded, list):
        return [nearly(value) for value in recorded]
    return pytest.approx(recorded, rel=1e-3, abs=1e-4) if isinstance(recorded, float) else recorded
