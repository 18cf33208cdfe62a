"""Accounts for GPU time: the meter, the usage database, and the commands `usage` and `history`.

Counting: `accounting.py` runs `rules/meter.py` on each scan. `rules/holders.py` reports idle GPUs,
and `rules/unreserved.py` counts use without a reservation.
Recording: `recorder.py` is the daemon's part, and calls `write.py`. `database.py` has the tables.
`usage` and `history`: `read.py` queries, `documents.py` makes the JSON, and `tables.py` or
`spreadsheet.py` formats it. `rules/moments.py` parses the times that they take.
"""
