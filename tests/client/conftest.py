import os
from contextlib import ExitStack

import pytest

from clef_cli.client import transport
from tests.support.mock_server import MockServer


@pytest.fixture(autouse=True)
def _no_key_no_proxy_and_short_waits(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")] + ["CLEF_API_KEY"]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(transport, "FIRST_WAIT", 0.001)


@pytest.fixture
def serve():
    """Starts a mock server, which stops with the test."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(MockServer(*arguments, **options))
