"""Tests of whether posteriors are consistent with one common true value."""
