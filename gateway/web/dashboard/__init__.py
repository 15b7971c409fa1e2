"""The merchant's dashboard: a module for each part, and `routes` for what all go through."""
