"""Serves language and speech models with OpenAI's API, on Starlette and Uvicorn."""
