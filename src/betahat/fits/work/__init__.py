"""A fit's work, shown: the small results that its methods return, and its pictures."""

import lazy_loader

# Every fit imports this package, so its names, listed in __init__.pyi, load when they are used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
