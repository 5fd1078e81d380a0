"""Sending scenes through the split model, and scoring what comes out."""
