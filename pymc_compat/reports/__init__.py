"""Results for other people and programs: an HTML page, CSV and JSON."""

DEFAULT_TITLE = "Data compatibility report"
