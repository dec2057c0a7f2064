"""Pictures of fits, drawn from plain values. matplotlib is imported only when one is drawn."""
