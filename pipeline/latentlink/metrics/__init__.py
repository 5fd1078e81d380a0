"""What a listener would notice, as numbers."""
