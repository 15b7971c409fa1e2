"""Cases: investigations that follow no diagram."""
