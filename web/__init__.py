"""The sources of the npm package, the demo and the notebooks, as package data."""
