"""The agent for a plain GPU machine: it runs the commands that are submitted to the service."""
