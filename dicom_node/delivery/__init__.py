"""What all kinds of destination share: what is said, in which order, and what is taken back."""
