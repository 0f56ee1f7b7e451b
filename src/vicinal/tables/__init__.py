"""From tables as people keep them to features, verdicts and predictions."""
