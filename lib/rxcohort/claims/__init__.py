"""Claims: source layouts, codes and code lists, timelines, starts, and the simulator."""
