"""What becomes of a payment, given the facts. No I/O."""
