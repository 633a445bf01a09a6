"""The checks of ThRetNet v1.3, one for each clause."""
