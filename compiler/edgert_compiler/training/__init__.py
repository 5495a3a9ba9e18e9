"""A classifier of the user's own classes: a new last layer on a trained network."""
