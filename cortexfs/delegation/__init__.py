"""Child sessions: launch, admission, output contracts and cancellation."""
