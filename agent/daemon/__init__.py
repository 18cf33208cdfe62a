"""The loop (observe, judge, act, report), and what only it uses."""
