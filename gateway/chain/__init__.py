"""What the watchers saw: blocks, transfers and how far each network has been read."""
