"""Integer symbols to bytes and back."""
