"""Takes in agents' reports: hosts, workloads and runs, and what came of earlier decisions."""
