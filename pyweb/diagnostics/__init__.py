"""What a model becomes, how long it takes and where it goes wrong, as data; and the tuner."""
