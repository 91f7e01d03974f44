"""`pyweb conformance`: test cases on the desktop and in browsers."""
