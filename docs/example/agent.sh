# Stands in for a coding agent: it makes the one fix that this project needs.
sed 's|serves / guests|guests / serves|' pantry.py >fixed && mv fixed pantry.py
