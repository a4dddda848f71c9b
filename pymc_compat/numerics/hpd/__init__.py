"""Highest posterior density (HPD) regions and the statistics computed from them."""
