"""The public functions, one to a module. They only wire the lower layers together."""
