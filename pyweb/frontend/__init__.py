"""The producers of graphs, one folder for each kind of model."""
