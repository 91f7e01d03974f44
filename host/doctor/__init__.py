"""`pyweb doctor`, and the small models that it shares with the tests."""
