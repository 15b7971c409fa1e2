"""Settings, logs, files and signals: what a process needs of its machine."""
