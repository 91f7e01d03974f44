"""`pyweb bench` times pyweb and onnxruntime on the same adapter."""
