"""The folder that `msops simulate` puts on Python's path, so that child processes get it too."""
