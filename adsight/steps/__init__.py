"""What a step is, and the first of them."""
