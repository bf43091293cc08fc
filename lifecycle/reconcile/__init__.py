"""One pass over one object: read, ask the rules, write. It reaches the world only through `ports`."""
