"""People's labels, the queue that asks for them, and how far automatic verdicts agree with them."""
