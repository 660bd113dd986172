"""Makes the HTML page. The scripts in templates/page only filter, sort and draw the figures that are computed here."""
