"""What must hold, written from the manual. It imports the standard library and nothing else."""
