"""FHIR R4, as a destination."""
