"""Drives the engine from a trace."""
