"""Running instances, their timers and their tasks."""
