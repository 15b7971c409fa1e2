"""PostgreSQL: connections, units of work, the schema and the private cluster."""
