"""What a model becomes, as data. Private: the command line uses it."""
