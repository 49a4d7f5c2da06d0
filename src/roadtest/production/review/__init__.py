"""Review by people: the queue of trials to label, sheets of labels, and calibrating the judge against them."""
