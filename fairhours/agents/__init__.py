"""Backends: separate processes that speak to the service over REST alone."""
