"""What `make reproduce` computes. Nothing here imports the book's toolchain."""
