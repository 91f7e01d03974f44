"""Measures what can be known of a hardware GPU without one: machine code, and the host's time."""
