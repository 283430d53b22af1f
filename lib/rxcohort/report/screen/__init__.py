"""What a screen displays: a bounded `Excerpt` of its tables is `shown` without small counts, as a page or summary."""
