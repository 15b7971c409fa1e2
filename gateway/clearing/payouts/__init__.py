"""Refunds and payouts. A refund is a payout that is capped by a payment."""
