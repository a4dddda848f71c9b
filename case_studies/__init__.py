"""The worked examples of Shi (2017) and of Jones and Meng (2015), on the public API."""
