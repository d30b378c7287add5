import os

import pytest


def need(available, reason):
    """Skip on a machine that lacks something, except in CI, where no test may go unrun."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
