"""Density estimation from draws."""
