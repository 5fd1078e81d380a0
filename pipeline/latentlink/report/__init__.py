"""The results as one page, with figures and tables beside it."""
