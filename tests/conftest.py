import os

import pytest
from hypothesis import HealthCheck, settings

import modkit as mk

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=15,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# No test, nor any process that one starts, may write to the user's own cache of programs.
os.environ["MODKIT_CACHE"] = "0"


@pytest.fixture
def seeded():
    mk.seed(0)
