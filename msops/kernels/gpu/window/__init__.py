"""The spectral windows."""
