"""Payments, quotes and follow-ups, and the rule that moves a payment on."""
