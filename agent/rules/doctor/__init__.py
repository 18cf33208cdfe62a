"""What is wrong with a node's set-up. One subject a module; `plan` orders the fixes."""
