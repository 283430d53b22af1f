"""Every table of the warehouse, declared once: its columns, key and meaning."""
