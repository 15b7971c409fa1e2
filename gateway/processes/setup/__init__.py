"""What a store's processes draw on."""
