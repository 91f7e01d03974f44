"""Reads folders of config.json and safetensors, as the Hugging Face hub has them."""
