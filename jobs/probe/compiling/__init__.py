"""The probe on a compile-only device: it runs the library's tests with no card, and compiles what they launch."""
