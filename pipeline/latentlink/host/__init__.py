"""The user's Keras model. Only this package knows its graph."""
