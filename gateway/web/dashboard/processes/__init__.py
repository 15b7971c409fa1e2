"""The pages of processes, decisions and cases."""
