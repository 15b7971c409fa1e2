"""What the operator uses: metrics, checks of the set-up, backups and retention."""
