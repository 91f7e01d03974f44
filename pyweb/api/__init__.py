"""The public classes and functions, which `pyweb` exports."""
