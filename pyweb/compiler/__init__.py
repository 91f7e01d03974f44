"""Turns a function into a plan: partitions, lowers, fuses and assigns memory."""
