"""Tells people what happened: in the app, by email and by webhook."""
