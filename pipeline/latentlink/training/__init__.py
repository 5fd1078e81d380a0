"""Fitting autoencoders and codecs from disk."""
