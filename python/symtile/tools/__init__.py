"""What Triton keeps in `triton.tools`."""
