"""The local store: readings too large for memory, kept on disk and read a few steps at a time."""
