"""Money that needs the merchant's decision, and what of it can be refunded."""
