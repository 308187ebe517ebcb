"""The embedded model: a small network that reads handwritten digits."""
