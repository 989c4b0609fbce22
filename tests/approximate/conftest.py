import pytest

from bpdsl.inference import planning
from bpdsl.inference.portfolio import policy


@pytest.fixture
def modest(monkeypatch):
    """Small graphs then count as hard, and their exact answers stay within a test's reach."""
    monkeypatch.setattr(planning, "AUTO_COST", 3e4)
    monkeypatch.setattr(policy, "DEFAULT_SECONDS", 0.3)
