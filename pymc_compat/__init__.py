"""Do two data sets agree, what does combining them gain, and how much should you borrow?"""  # noqa: D400

import lazy_loader

# The names are listed in __init__.pyi and load on first use, so PyMC is imported only if needed.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
