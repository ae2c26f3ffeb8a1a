import pytest
from io_peers import Peer


@pytest.fixture(scope="module")
def peer():
    with Peer() as process:
        yield process
