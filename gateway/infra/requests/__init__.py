"""What is remembered between requests: their answers, and their rate."""
