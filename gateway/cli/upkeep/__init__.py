"""The commands that check, back up and mend a gateway."""
