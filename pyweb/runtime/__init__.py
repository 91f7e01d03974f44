"""Turns a graph into plans, caches them, and replays them on a device."""
