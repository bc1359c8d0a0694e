"""Small tools that every layer uses: array types, parameter checks, warnings, compilation."""
