"""How often paired timing raises a false alarm, and how often it catches a slowdown. See docs/performance.md."""
