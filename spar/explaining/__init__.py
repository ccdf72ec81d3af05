"""`spar explain`: what the rules make of a program, and what the runtime then decided."""
