"""Events and alerts, stored with the change that they report."""
