"""The steps of a run. They meet only on disk."""
