"""Which pods leave a node, and when. The drain itself and `nodelife plan` both ask here."""
