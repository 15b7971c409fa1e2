"""The pages of payments, follow-ups and webhooks."""
