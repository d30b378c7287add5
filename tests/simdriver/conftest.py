from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.simdriver.clients import Host


@pytest.fixture
def host(tmp_path: Path) -> Iterator[Host]:
    """A driver with two cards of 1024 MiB."""
    with ExitStack() as cleanup:
        host = Host(tmp_path / "driver", cleanup)
        host.install()
        yield host
