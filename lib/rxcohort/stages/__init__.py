"""Read, call, write: one short function a step, and the runner that orders them."""
