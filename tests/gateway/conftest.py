import pytest

from evalyard import AgentContext
from evalyard.gateway.attempt import AttemptGateway
from evalyard.gateway.cost import Prices
from evalyard.gateway.live import LiveProvider
from evalyard.model.usage import Price
from tests.adapters.conftest import serve

__all__ = ["serve"]


@pytest.fixture
def prices():
    """100 input and 20 output tokens of the model "m" cost 12 cents."""
    return Prices({"m": Price(input_per_mtok=1000, output_per_mtok=1000)}, print)


@pytest.fixture
async def live(quick_retries):
    provider = LiveProvider()
    yield provider
    await provider.close()


@pytest.fixture
def gateway(live, prices):
    return AttemptGateway(live, prices)


@pytest.fixture
def ctx(gateway):
    return AgentContext(eval_id="test", model="m", gateway=gateway)
