"""Verified posteriors of one weighted model, under many weights and data sets."""
