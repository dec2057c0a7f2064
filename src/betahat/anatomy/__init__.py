"""How a coefficient arises, what it says, and what other variables do to it."""
