"""The backend "pyweb" of `torch.compile`."""
