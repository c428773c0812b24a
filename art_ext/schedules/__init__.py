"""Which image gets which stepper, and every tuned number."""
