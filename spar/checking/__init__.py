"""`spar check`: runs a program several ways, each in a process of its own, and compares what they did."""
