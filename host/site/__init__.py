"""`pyweb site`: everything that a browser needs, as static files."""
