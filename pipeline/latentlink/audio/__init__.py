"""Reading, pairing and rendering stereo audio."""
