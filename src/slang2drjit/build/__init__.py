"""The steps that build each product, and the stores that keep them."""
