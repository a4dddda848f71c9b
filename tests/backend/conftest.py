import pytensor
import pytest


@pytest.fixture(autouse=True)
def _interpret_graphs(request):
    """Interpret the graphs, which takes milliseconds, except where a test asks for the default."""
    if "compiled_mode" in request.fixturenames:
        yield
        return
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


@pytest.fixture
def compiled_mode():
    """Keep PyTensor's default mode."""
