"""Slots for tests that need real times without a card."""

from pathlib import Path

from jobs.machines.vendors import Card, Slot

STAND_IN_DRIVER = Path(__file__).with_name("stand_in_driver.py").read_text()  # As source, for a library's conftest.py.


def cpu_slot():
    card = Card(vendor="x86", index=0, name="cpu", memory_mib=1, uuid="cpu-0", driver="none", torch_device="cpu")
    return Slot(device="x86", vendor="x86", card=card)
