"""What belongs to the installation as a whole: its keys and its health."""
