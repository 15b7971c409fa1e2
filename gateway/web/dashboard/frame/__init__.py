"""What every page and form of the dashboard is built on."""
