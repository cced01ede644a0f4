"""HL7 messages that came in, and what was said to HL7 and FHIR destinations."""
