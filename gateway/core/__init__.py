"""Money, ids, errors and the clock. No I/O."""
