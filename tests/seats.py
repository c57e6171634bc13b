"""Seats for tests that need real times without a card."""

from jobs.vendors import Card, Seat


def cpu_seat():
    card = Card(vendor="x86", index=0, name="cpu", memory_mib=None, uuid="cpu-0", driver="none", torch_device="cpu")
    return Seat(device="x86", vendor="x86", card=card)
