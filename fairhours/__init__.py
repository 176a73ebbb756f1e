"""Share GPU clusters by budgets of GPU time."""
