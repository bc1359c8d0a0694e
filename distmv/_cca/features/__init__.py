"""Feature maps: a view's columns, its kernel on landmarks, or a sketch of its whole kernel."""
