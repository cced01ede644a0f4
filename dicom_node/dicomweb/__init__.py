"""DICOMweb, as a destination and as an archive of priors."""
