"""A whole experiment that needs no download."""
