"""One module for each part of the console. A page calls servers, and names a template."""
