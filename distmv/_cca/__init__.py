"""The CCA family: feature maps, the solvers that whiten them, and the criteria on top."""
