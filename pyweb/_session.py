"""Keeps the name under which version 0.1.0 pickled its sessions."""

from pyweb.api.session import InferenceSession

__all__ = ["InferenceSession"]
