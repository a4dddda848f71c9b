"""One parameter's distribution, estimated from its draws."""
