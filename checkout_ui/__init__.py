"""The payer's page. It takes plain data and knows nothing of the gateway."""
