"""Reads files as people save them, and writes tables that are safe to open in a spreadsheet."""
