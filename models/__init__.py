"""Networks: an extractor G and a classifier C."""
