"""The Slurm agent. It reads and acts through Slurm's own commands."""
