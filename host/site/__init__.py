"""`pyweb site` writes everything that a browser needs, as static files."""
