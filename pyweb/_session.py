"""Sessions that version 0.1.0 pickled name this module."""

from pyweb.api.session import InferenceSession

__all__ = ["InferenceSession"]
