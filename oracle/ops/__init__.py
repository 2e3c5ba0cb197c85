"""The ops. Each is one record in `records/`, defined in terms of `primitives/`."""
