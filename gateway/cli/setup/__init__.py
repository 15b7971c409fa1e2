"""The commands that set a gateway up."""
