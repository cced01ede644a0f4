"""HL7 v2 over MLLP: results out, and patient updates, merges and orders in."""
