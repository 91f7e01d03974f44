"""Joins the front end, the compiler and the runtime into one loaded model."""
