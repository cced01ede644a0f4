"""The fault campaign. All of it runs on loopback, against servers that it starts itself."""
