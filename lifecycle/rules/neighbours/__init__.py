"""Other controllers that remove nodes, a file for each. What we do about them belongs in `node`."""
