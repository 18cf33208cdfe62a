"""Announces findings to webhooks and Alertmanager.

Start with `notifier.py`, the daemon's part, which joins the rest.
- What is announced, and when: `rules/alerting.py`, on the records in `records.py`.
- What a message says: `webhook.py`, with its table of formats, and `alertmanager.py`.
- Posting and retries: `delivery.py`.
- Unsent messages over a reload or restart: `outbox.py` and `rules/backlogs.py`.

Its settings are `Alerts` in `config/schema.py`, and its page is docs/alerts.md.
"""
