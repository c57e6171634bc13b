import pytest
import torch

from .machine import DEVICE, LACKS, VENDOR


@pytest.fixture(autouse=True)
def seeded_and_supported(request):
    """Kernelfarm does both by itself. This is for plain pytest."""
    (torch.default_generator if DEVICE == "cpu" else torch).manual_seed(0)  # Seeding absent cards is slow.
    if "dtype" in request.fixturenames and (dtype := request.getfixturevalue("dtype")) in LACKS:
        pytest.skip(f"{VENDOR} has no {dtype}")


@pytest.fixture
def farm_bench():
    """Under plain pytest a benchmark only has to run. Kernelfarm puts its own fixture in this one's place."""

    def run_once(fn, reference=None, **_):
        fn()
        if reference:
            reference()

    return run_once
