"""Executes plans: buffers, transfers and submissions. It knows no compiler."""
