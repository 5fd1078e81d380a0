"""The networks that compress a link, trainable and frozen."""
