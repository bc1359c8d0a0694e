"""The two schemes of `permutation_test`, and the rearrangements that they share."""
