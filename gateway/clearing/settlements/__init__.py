"""From a confirmed deposit to the books, and on to the cold wallet."""
