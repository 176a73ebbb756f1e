"""The tree, usage and history as files."""
