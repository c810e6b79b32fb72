"""Programs that use msops. Run one from the repository's root: `python -m examples.mnist`."""
