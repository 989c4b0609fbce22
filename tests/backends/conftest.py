import pytest

from bpdsl import jit
from bpdsl.backends import registry


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    """With the loops interpreted unless a test asks for Numba."""
    monkeypatch.setattr(registry, "_classes", dict(registry._classes))
    monkeypatch.setattr(registry, "_loaded", {})
    monkeypatch.setattr(jit, "compiled", False)
    monkeypatch.setattr(jit, "_interpreted_seconds", 0.0)
    monkeypatch.setattr(jit, "_LOADING_SECONDS", 20.0)
