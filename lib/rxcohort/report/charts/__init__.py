"""One function a figure. Each draws only from what is `shown`."""
