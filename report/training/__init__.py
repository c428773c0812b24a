"""Training the defended networks, and measuring them. `make train` runs this package."""
