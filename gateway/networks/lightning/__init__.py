"""The Lightning family: invoices from the merchant's own wallet, which alone holds the money."""
