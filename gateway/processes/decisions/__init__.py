"""Decision tables in DMN, and the FEEL that they share with diagrams."""
