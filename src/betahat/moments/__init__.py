"""A sample's cross-products, net of absorbed effects, and the estimate that is made from them."""
