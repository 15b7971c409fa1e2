"""The HTTP edge: merchant API, checkout and dashboard."""
