"""Taking and restoring backups."""
