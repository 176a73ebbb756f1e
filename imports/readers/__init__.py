"""A reader for each kind of file, and what tells them apart. No Django."""
