"""The report and the ledger, on pages and as CSV."""
