"""What a model makes of a finding. It can add to the report, and never take from it."""
