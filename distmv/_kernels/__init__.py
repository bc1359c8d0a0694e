"""One class for each kernel, how its width is chosen, and whole kernel matrices."""
