"""Replaces drifting tasks, and lets an operator pause the agent or reset its state.

For replacements, open `rules/policy.py`, which decides, and `responder.py`, which acts in the
daemon. `rules/recheck.py` confirms a decision before the kill, `rules/replacement.py` says whether
the task could start again, and `rules/ledger.py` follows what came of it.
For `pause`, `resume` and `reset`, open `maintenance.py`.

The vetoes that protect GPU work are in `verify/protection.py`, as the grace depends on them too.
`Decision` is in `model/assessment.py`, the settings are `Respond` in `config/schema.py`, and the
page is docs/responding.md.
"""
