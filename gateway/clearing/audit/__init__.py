"""Checks of the books, the payments and the chains against each other. They change nothing."""
