"""Changes the node, by carrying out the plans that the rules make."""
