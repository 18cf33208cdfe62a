"""The swarm as a whole: what is booked, why a task waits, and where one fits best."""
