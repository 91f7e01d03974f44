"""The tools that run only on the desktop. They are private, behind the `pyweb` command."""
