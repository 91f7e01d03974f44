"""A model's bytes, from memory, a file, a URL or the Hugging Face hub."""
