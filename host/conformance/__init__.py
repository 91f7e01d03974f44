"""`pyweb conformance` runs test cases on the desktop and in browsers."""
