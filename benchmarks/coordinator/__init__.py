"""How a farm holds up: under load, and in time."""
