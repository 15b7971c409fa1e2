ignored:
  # Debian withdraws a package's old version with each security update.
  - DL3008
  # The stage that keeps apt's lists is not shipped.
  - DL3009
