import pytest


@pytest.fixture
def farm_bench():
    """Under plain pytest a benchmark only has to run. Kernelfarm puts its own fixture in this one's place."""

    def run_once(fn, reference=None, **_):
        fn()
        if reference:
            reference()

    return run_once
