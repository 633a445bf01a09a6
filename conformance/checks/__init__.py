"""What a check is written with, and the loading of each spec's checks."""
