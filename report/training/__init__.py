"""Training the defended networks, and measuring them. `make train` runs this package."""

FORMAT_VERSION = 1
