"""Desktop-only tools. Private: the `pyweb` command is their interface."""
