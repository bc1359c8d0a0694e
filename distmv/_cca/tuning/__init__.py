"""What a fit chooses for itself: each view's scaling and penalty, by held-out correlation."""
