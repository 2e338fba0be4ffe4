"""Where readings come from: a file or folder for each `type` of source, listed in `types.py`."""
