"""One function a figure. Each draws only from shareable tables."""
