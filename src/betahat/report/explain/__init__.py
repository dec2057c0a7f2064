"""The report that explains a fit: one HTML page that needs no network, script or font."""
