"""Settings of a session."""

from pyweb.errors import InputError

VARIANTS = "pyweb.variants"


class SessionOptions:
    """Settings by key, as in onnxruntime. Keys that do not start with "pyweb." have no effect.

    "pyweb.variants" forces kernel variants: "hardware" or "software" for a whole family, or entries
    such as "matmul=gemv", separated by commas.
    """

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        if key.startswith("pyweb.") and key != VARIANTS:
            raise InputError(f"there is no setting {key!r}. pyweb has {VARIANTS!r}.")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise InputError(f"the setting {key!r} has not been added.")
        return self._entries[key]
