"""One module for each service that gives prices."""
