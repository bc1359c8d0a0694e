"""Whether default settings give the right answer on real and simulated studies."""
