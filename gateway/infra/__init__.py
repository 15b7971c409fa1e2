"""Settings, database, leased work, events, outbound HTTP and secrets."""
