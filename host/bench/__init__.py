"""`pyweb bench`: pyweb beside onnxruntime on one adapter."""
