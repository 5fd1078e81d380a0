"""Sharded TFRecords of audio and of latents."""
