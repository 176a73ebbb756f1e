"""`fairhours demo`: made-up people and a simulated cluster, on the real service."""
