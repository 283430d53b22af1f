"""From the source to timelines: files, mapped to rows, counted in a census, packed by person."""
