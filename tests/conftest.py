import os

import pytest
from hypothesis import settings

from tests.needs import need

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def as_root():
    need(os.geteuid() == 0, "this test calls chroot, which needs root")
